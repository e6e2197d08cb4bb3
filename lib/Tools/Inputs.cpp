//===- Inputs.cpp - The arguments of a run --------------------------------===//

#include "Inputs.h"

#include "Npy.h"
#include "Sizes.h"

#include "mlir/Support/DebugStringHelper.h"
#include "llvm/ADT/StringExtras.h"

#include <random>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;

/// Fills `array` with values that make sense for what such an argument usually
/// is.
static void fillRandomly(Array &array, std::mt19937_64 &engine) {
  int64_t size = array.size();
  bool isScalar = array.getShape().empty();
  if (array.getType() == FLASHMSA_BOOL) {
    for (int64_t i = 0; i < size; ++i)
      array.setInteger(i, static_cast<int64_t>(engine() % 2));
  } else if (isScalar && array.isFloat()) {
    // A scale or a slope.
    array.setFloat(0, std::uniform_real_distribution(0.0625, 0.125)(engine));
  } else if (isScalar) {
    // A window or a prefix.
    array.setInteger(0, std::uniform_int_distribution(16, 127)(engine));
  } else if (array.isFloat()) {
    std::normal_distribution<float> normal;
    for (int64_t i = 0; i < size; ++i)
      array.setFloat(i, normal(engine));
  } else if (size > 0) {
    // Each row is the ids of a few documents of unequal lengths.
    int64_t length = array.getShape().back();
    std::array<int64_t, 4> starts{};
    for (int64_t i = 0; i < size; ++i) {
      int64_t position = i % length;
      if (position == 0)
        for (int64_t &start : starts)
          start = std::uniform_int_distribution<int64_t>(0, length - 1)(engine);
      array.setInteger(i, llvm::count_if(starts, [&](int64_t at) {
                         return at <= position;
                       }));
    }
  }
}

static Expected<Array> parseLiteral(StringRef text, FlashmsaElementType type) {
  Expected<Array> scalar = Array::create(type, {});
  if (!scalar)
    return scalar;
  int64_t integer = 0;
  double real = 0;
  bool valid = false;
  if (text == "true" || text == "false")
    valid = scalar->setInteger(0, text == "true");
  else if (!text.getAsInteger(10, integer))
    valid = scalar->setInteger(0, integer);
  else if (!text.empty() && llvm::to_float(text, real))
    valid = scalar->setFloat(0, real);
  if (!valid)
    return createStringError("'" + text +
                             "' is neither a .npy file nor a value of " +
                             scalar->getTypeName());
  return scalar;
}

static Expected<Array> createWithShape(StringRef text,
                                       FlashmsaElementType type) {
  SmallVector<int64_t> shape;
  for (StringRef number : llvm::split(text, 'x'))
    if (number.getAsInteger(10, shape.emplace_back()) || shape.back() < 0)
      return createStringError("'" + text + "' is not a shape such as 2x300");
  return Array::create(type, shape);
}

/// The array that `input` describes, for an argument of type `type`. The
/// elements of a random one are left to be filled.
static Expected<Array> readInput(StringRef input, Type type) {
  FlashmsaElementType element = *getBufferElementType(type);
  auto tensor = dyn_cast<RankedTensorType>(type);
  ArrayRef<int64_t> expected = tensor ? tensor.getShape() : ArrayRef<int64_t>();

  StringRef shape = input;
  Expected<Array> array = shape.consume_front("random:")
                              ? createWithShape(shape, element)
                          : expected.empty() && !input.ends_with(".npy")
                              ? parseLiteral(input, element)
                              : readNpy(input, element);
  auto fits = [](int64_t want, int64_t got) {
    return ShapedType::isDynamic(want) || want == got;
  };
  if (array && !llvm::all_of_zip(expected, array->getShape(), fits))
    return createStringError("'" + input + "' has the shape " +
                             formatShape(array->getShape()) + ", not " +
                             formatShape(expected));
  return array;
}

Expected<std::vector<Array>> flashmsa::makeInputs(func::FuncOp function,
                                                  ArrayRef<std::string> inputs,
                                                  ArrayRef<std::string> sizes,
                                                  uint64_t seed) {
  size_t count = function.getNumArguments();
  if (!inputs.empty() && inputs.size() != count)
    return createStringError("@" + function.getName() + " has " + Twine(count) +
                             " arguments, but --input was given " +
                             Twine(inputs.size()) +
                             " times; --input=random stands for any of them");
  Expected<SizeChooser> chooser = SizeChooser::create(function, sizes);
  if (!chooser)
    return chooser.takeError();
  auto blame = [](BlockArgument argument, Error error) {
    return createStringError("argument " + Twine(argument.getArgNumber()) +
                             " (" + debugString(argument.getType()) +
                             "): " + toString(std::move(error)));
  };

  // Given shapes come first, so that the others can agree with them.
  std::vector<std::optional<Array>> given(count);
  for (auto [argument, input, array] :
       llvm::zip(function.getArguments(), inputs, given)) {
    if (input == "random")
      continue;
    if (Error error = readInput(input, argument.getType()).moveInto(array))
      return blame(argument, std::move(error));
    chooser->observe(argument, array->getShape());
  }

  std::vector<Array> arrays;
  for (auto [index, argument, array] :
       llvm::enumerate(function.getArguments(), given)) {
    bool isRandom = !array || StringRef(inputs[index]).starts_with("random:");
    if (!array)
      if (Error error = Array::create(*getBufferElementType(argument.getType()),
                                      chooser->choose(argument))
                            .moveInto(array))
        return blame(argument, std::move(error));
    if (isRandom) {
      // An engine each, so that one argument's values do not depend on others.
      std::seed_seq sequence{seed, seed >> 32, uint64_t{index}};
      std::mt19937_64 engine(sequence);
      fillRandomly(*array, engine);
    }
    arrays.push_back(std::move(*array));
  }
  return arrays;
}
