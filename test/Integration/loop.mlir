// Attention whose result a loop carries gives what the unrolled loop gives.
// RUN: msa-run %s --function=unrolled --target=cpu --size=batch=1,length=70 --output=%t
// RUN: msa-run %s --function=loop --target=cpu --size=batch=1,length=70 --expected=%t --tolerance=0
// RUN: msa-run %s --function=loop --simulate --size=batch=1,length=70 --expected=%t

!t = tensor<?x1x?x64xf16>
!lse = tensor<?x1x?xf32>

func.func @loop(%q: !t, %k: !t, %v: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %last = scf.for %n = %c0 to %c2 step %c1 iter_args(%x = %q) -> !t {
    %out, %lse = flashmsa.attention %x, %k, %v : (!t, !t, !t) -> (!t, !lse)
    scf.yield %out : !t
  }
  return %last : !t
}

func.func @unrolled(%q: !t, %k: !t, %v: !t) -> !t {
  %x, %x_lse = flashmsa.attention %q, %k, %v : (!t, !t, !t) -> (!t, !lse)
  %y, %y_lse = flashmsa.attention %x, %k, %v : (!t, !t, !t) -> (!t, !lse)
  return %y : !t
}
