// DEFINE: %{opt} = mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_80 --map-work --async-copy
// RUN: %{opt} --pipeline=stages=4 --group-copies | FileCheck %s --check-prefix=FOUR
// RUN: %{opt} --pipeline=stages=2 --group-copies | FileCheck %s --check-prefix=TWO

// FOUR: scf.for
// FOUR: pipe.wait {{.*}}pipe.later_groups = 2
// FOUR: tile.dot
// FOUR: pipe.acquire
// FOUR: pipe.release

// The copy is for the very next iteration, so it starts before the dot.
// TWO: scf.for
// TWO: pipe.wait {{.*}}pipe.later_groups = 0
// TWO: pipe.acquire
// TWO: tile.dot
