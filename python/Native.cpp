//===- Native.cpp - The Python binding of the C API -----------------------===//
//
// Uses CPython's limited API and reads tensors through their Python methods, so
// that one binary serves every version of Python and PyTorch.
//
//===----------------------------------------------------------------------===//

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "flashmsa-c/Simulator.h"

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace {

struct Release {
  void operator()(PyObject *object) const { Py_DecRef(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

/// A loaded function, with the element type of each argument and result.
struct Program {
  FlashmsaProgram *handle = nullptr;
  FlashmsaFunction function{};
  Owned elementTypes;

  ~Program() {
    if (handle)
      flashmsaUnload(handle);
  }
};

/// Where the buffer of a Python number points.
union Scalar {
  int32_t i32;
  int64_t i64;
  float f32;
};

/// Names of the tensor's attributes, interned once.
struct {
  PyObject *dataPtr, *shape, *stride;
} names;

/// The FlashmsaSimulation under which calls on the CPU run, if there is one.
Py_buffer simulation;

constexpr const char *kCapsuleName = "flashmsa.Program";

} // namespace

/// Raises the exception that matches a status of the library.
static PyObject *raiseStatus(int32_t status) {
  if (status == FLASHMSA_INVALID_ARGUMENT)
    return PyErr_Format(PyExc_ValueError, "%s", flashmsaLastError());
  if (status == FLASHMSA_OUT_OF_MEMORY)
    return PyErr_Format(PyExc_MemoryError, "%s", flashmsaLastError());
  Owned errors(PyImport_ImportModule("flashmsa.errors"));
  if (!errors)
    return nullptr;
  Owned type(PyObject_GetAttrString(
      errors.get(), status == FLASHMSA_COMPILE_ERROR ? "CompileError"
                    : status == FLASHMSA_COMMUNICATION_ERROR
                        ? "CommunicationError"
                        : "DeviceError"));
  return type ? PyErr_Format(type.get(), "%s", flashmsaLastError()) : nullptr;
}

template <typename Work>
static int32_t withoutGil(Work work) {
  PyThreadState *state = PyEval_SaveThread();
  int32_t status = work();
  PyEval_RestoreThread(state);
  return status;
}

/// Runs `produce`, which fills in a FlashmsaBytes, and returns those bytes.
template <typename Produce>
static PyObject *produceBytes(Produce produce) {
  FlashmsaBytes bytes{};
  if (int32_t status = withoutGil([&] { return produce(&bytes); }))
    return raiseStatus(status);
  PyObject *result = PyBytes_FromStringAndSize(
      bytes.data, static_cast<Py_ssize_t>(bytes.size));
  flashmsaFreeBytes(bytes);
  return result;
}

static PyObject *fingerprint(PyObject *, PyObject *args) {
  const char *target = nullptr, *ptxas = nullptr;
  Py_ssize_t ptxasSize = 0;
  if (!PyArg_ParseTuple(args, "sz#", &target, &ptxas, &ptxasSize))
    return nullptr;
  return produceBytes([&](FlashmsaBytes *bytes) {
    return flashmsaFingerprint(target, ptxas, bytes);
  });
}

static PyObject *compile(PyObject *, PyObject *args) {
  const char *source = nullptr, *target = nullptr, *options = nullptr,
             *ptxas = nullptr;
  Py_ssize_t sourceSize = 0, ptxasSize = 0;
  if (!PyArg_ParseTuple(args, "s#ssz#", &source, &sourceSize, &target, &options,
                        &ptxas, &ptxasSize))
    return nullptr;
  return produceBytes([&](FlashmsaBytes *bytes) {
    return flashmsaCompile(source, sourceSize, target, options, ptxas, bytes);
  });
}

static Program *unwrapProgram(PyObject *capsule) {
  return static_cast<Program *>(PyCapsule_GetPointer(capsule, kCapsuleName));
}

static PyObject *load(PyObject *, PyObject *args) {
  const char *code = nullptr, *name = nullptr;
  Py_ssize_t codeSize = 0;
  PyObject *elementTypes = nullptr;
  if (!PyArg_ParseTuple(args, "y#sS", &code, &codeSize, &name, &elementTypes))
    return nullptr;

  auto program = std::make_unique<Program>();
  program->elementTypes.reset(Py_NewRef(elementTypes));
  if (int32_t status = withoutGil([&] {
        int32_t loaded = flashmsaLoad(code, codeSize, &program->handle);
        return loaded
                   ? loaded
                   : flashmsaLookup(program->handle, name, &program->function);
      }))
    return raiseStatus(status);
  return PyCapsule_New(program.release(), kCapsuleName, [](PyObject *capsule) {
    delete unwrapProgram(capsule);
  });
}

static Owned callMethod(PyObject *object, PyObject *name) {
  return Owned(PyObject_CallMethodObjArgs(object, name, nullptr));
}

static bool readAddress(PyObject *tensor, void *&address) {
  Owned number = callMethod(tensor, names.dataPtr);
  if (!number)
    return false;
  address = PyLong_AsVoidPtr(number.get());
  return !PyErr_Occurred();
}

/// Copies a tuple of sizes or strides, and sets `rank` to its length.
static bool readAxes(const Owned &tuple, int64_t *values, int32_t &rank) {
  Py_ssize_t size = tuple ? PyTuple_Size(tuple.get()) : -1;
  if (size > FLASHMSA_MAX_RANK) {
    PyErr_Format(PyExc_ValueError, "a tensor has %zd axes; the limit is %d",
                 size, FLASHMSA_MAX_RANK);
    return false;
  }
  rank = static_cast<int32_t>(size);
  for (Py_ssize_t axis = 0; axis < size; ++axis)
    values[axis] = PyLong_AsLongLong(PyTuple_GetItem(tuple.get(), axis));
  return !PyErr_Occurred();
}

/// Fills in a buffer whose element type is set.
static bool describe(PyObject *operand, FlashmsaBuffer &buffer,
                     Scalar &scalar) {
  if (!PyLong_CheckExact(operand) && !PyFloat_CheckExact(operand))
    return readAddress(operand, buffer.data) &&
           readAxes(Owned(PyObject_GetAttr(operand, names.shape)), buffer.sizes,
                    buffer.rank) &&
           readAxes(callMethod(operand, names.stride), buffer.strides,
                    buffer.rank);

  buffer.data = &scalar;
  if (buffer.elementType == FLASHMSA_F32)
    scalar.f32 = static_cast<float>(PyFloat_AsDouble(operand));
  else if (buffer.elementType == FLASHMSA_I32)
    scalar.i32 = static_cast<int32_t>(PyLong_AsLongLong(operand));
  else
    scalar.i64 = PyLong_AsLongLong(operand);
  return !PyErr_Occurred();
}

namespace {
struct Operands {
  /// Takes an element type for each of `tuple`, or for more if `isPrefix`.
  bool read(PyObject *elementTypes, PyObject *tuple, bool isPrefix = false) {
    Py_ssize_t count = PyTuple_Size(tuple), known = PyBytes_Size(elementTypes);
    if (count < 0 || count > known || (count < known && !isPrefix)) {
      PyErr_Format(PyExc_TypeError, "expected a tuple of %zd operands", known);
      return false;
    }
    const char *codes = PyBytes_AsString(elementTypes);
    buffers.resize(count);
    scalars.resize(count);
    for (Py_ssize_t n = 0; n < count; ++n) {
      buffers[n].elementType = static_cast<unsigned char>(codes[n]);
      if (!describe(PyTuple_GetItem(tuple, n), buffers[n], scalars[n]))
        return false;
    }
    return true;
  }

  std::vector<FlashmsaBuffer> buffers;
  std::vector<Scalar> scalars;
};
} // namespace

/// explain(source, target, options, element types, arguments) gives the text,
/// the picture, the live pairs and the computed pairs.
static PyObject *explain(PyObject *, PyObject *args) {
  const char *source = nullptr, *target = nullptr, *options = nullptr;
  Py_ssize_t sourceSize = 0;
  PyObject *elementTypes = nullptr, *tuple = nullptr;
  Operands arguments;
  if (!PyArg_ParseTuple(args, "s#ssSO", &source, &sourceSize, &target, &options,
                        &elementTypes, &tuple) ||
      !arguments.read(elementTypes, tuple, /*isPrefix=*/true))
    return nullptr;
  FlashmsaExplanation made{};
  int32_t status = withoutGil([&] {
    return flashmsaExplain(source, sourceSize, target, options,
                           arguments.buffers.data(), arguments.buffers.size(),
                           &made);
  });
  PyObject *result =
      status ? raiseStatus(status)
             : Py_BuildValue("ssLL", made.text.data, made.picture.data,
                             static_cast<long long>(made.livePairs),
                             static_cast<long long>(made.computedPairs));
  flashmsaFreeBytes(made.text);
  flashmsaFreeBytes(made.picture);
  return result;
}

static PyObject *printAfter(PyObject *, PyObject *args) {
  const char *source = nullptr, *target = nullptr, *options = nullptr,
             *pass = nullptr;
  Py_ssize_t sourceSize = 0;
  if (!PyArg_ParseTuple(args, "s#sss", &source, &sourceSize, &target, &options,
                        &pass))
    return nullptr;
  return produceBytes([&](FlashmsaBytes *bytes) {
    return flashmsaPrintAfter(source, sourceSize, target, options, pass, bytes);
  });
}

/// simulate(structure), or simulate() to stop.
static PyObject *simulate(PyObject *, PyObject *args) {
  Py_buffer next{};
  if (!PyArg_ParseTuple(args, "|w*", &next))
    return nullptr;
  if (next.buf && next.len != sizeof(FlashmsaSimulation)) {
    PyBuffer_Release(&next);
    return PyErr_Format(PyExc_TypeError, "expected a FlashmsaSimulation");
  }
  PyBuffer_Release(&simulation);
  simulation = next;
  return Py_NewRef(Py_None);
}

/// set_threads(count), for this thread's launches on the CPU.
static PyObject *setThreads(PyObject *, PyObject *count) {
  int64_t threads = PyLong_AsLongLong(count);
  if (PyErr_Occurred())
    return nullptr;
  int32_t status = flashmsaSetThreads(threads);
  return status ? raiseStatus(status) : Py_NewRef(Py_None);
}

/// Ranks on other threads run meanwhile. The GIL guards the shared counters.
static PyObject *launchSimulated(const FlashmsaFunction &function,
                                 const std::vector<FlashmsaBuffer> &buffers) {
  using S = FlashmsaSimulation;
  auto *total = static_cast<S *>(simulation.buf);
  Owned keepsAlive(Py_NewRef(simulation.obj));
  S own{};
  own.multiprocessors = total->multiprocessors;
  int32_t status = withoutGil([&] {
    return flashmsaSimulate(&function, buffers.data(), buffers.size(), &own);
  });
  for (auto counter :
       {&S::launches, &S::boxesLoaded, &S::boxesStored, &S::bytesLoaded,
        &S::bytesStored, &S::matrixInstructions, &S::bankConflicts})
    total->*counter += own.*counter;
  return status ? raiseStatus(status) : Py_NewRef(Py_None);
}

/// launch(program, operands, allocate, stream). `operands` are the arguments
/// and then the results. `allocate(operands[0], bytes)` makes the workspace.
/// The stream is None on the CPU.
static PyObject *launch(PyObject *, PyObject *args) {
  PyObject *capsule = nullptr, *operands = nullptr, *allocate = nullptr,
           *stream = nullptr;
  if (!PyArg_UnpackTuple(args, "launch", 4, 4, &capsule, &operands, &allocate,
                         &stream))
    return nullptr;
  Program *program = unwrapProgram(capsule);
  if (!program)
    return nullptr;
  Operands described;
  if (!described.read(program->elementTypes.get(), operands))
    return nullptr;
  std::vector<FlashmsaBuffer> &buffers = described.buffers;

  if (simulation.buf && Py_IsNone(stream))
    return launchSimulated(program->function, buffers);

  int64_t bytes = 0;
  if (int32_t status = program->function.workspaceSize(buffers.data(), &bytes))
    return raiseStatus(status);
  Owned workspace;
  void *address = nullptr;
  if (bytes > 0) {
    workspace.reset(PyObject_CallFunction(allocate, "OL",
                                          PyTuple_GetItem(operands, 0),
                                          static_cast<long long>(bytes)));
    if (!workspace || !readAddress(workspace.get(), address))
      return nullptr;
  }

  void *queue = Py_IsNone(stream) ? nullptr : PyLong_AsVoidPtr(stream);
  if (PyErr_Occurred())
    return nullptr;
  if (int32_t status = withoutGil([&] {
        return program->function.launch(buffers.data(), address, bytes, queue);
      }))
    return raiseStatus(status);
  return Py_NewRef(Py_None);
}

// CPython looks for this name.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
PyMODINIT_FUNC PyInit__native() {
  static std::array<PyMethodDef, 9> methods = {{
      {"fingerprint", fingerprint, METH_VARARGS, nullptr},
      {"compile", compile, METH_VARARGS, nullptr},
      {"explain", explain, METH_VARARGS, nullptr},
      {"print_after", printAfter, METH_VARARGS, nullptr},
      {"load", load, METH_VARARGS, nullptr},
      {"launch", launch, METH_VARARGS, nullptr},
      {"set_threads", setThreads, METH_O, nullptr},
      {"simulate", simulate, METH_VARARGS, nullptr},
      {nullptr, nullptr, 0, nullptr},
  }};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT,
                               "flashmsa._native",
                               "The binding of flashmsa's C API.",
                               -1,
                               methods.data(),
                               nullptr,
                               nullptr,
                               nullptr,
                               nullptr};
  names = {PyUnicode_InternFromString("data_ptr"),
           PyUnicode_InternFromString("shape"),
           PyUnicode_InternFromString("stride")};
  return PyErr_Occurred() ? nullptr : PyModule_Create(&module);
}
