// Finds the leaves that rows reach.
#include "abreast.h"
#include "range_tests.h"
#include "steps.h"

namespace {

// One tree reads long rows too thinly for the processor to fetch ahead. The next rows will want much the same features.
struct FetchingReader {
  FloatReader read;

  INLINE float operator()(i64 row, u32 feature) const {
    __builtin_prefetch(read.address(row, feature) + kAbreast * read.features);
    return read(row, feature);
  }
};

template <class Node, class Bin>
void take_steps(const FindLeaves& call, const Threads& threads) {
  constexpr i64 kRows = 32 * kBlock;
  const DenseReader<Bin> read = {call.matrix};
  const Bin* bins = read.address(0, 0);
  const auto forest = steps_of<Node, Bin>(call.forest, 1, call.trees, [&](i64) { return call.trees; }, threads,
                                          [&](int f) { return read.address(0, f) - bins; });
  const i64 rows = call.matrix.rows();
  threads.run(ceil_div(rows, kRows) * call.trees, call.trees * rows * 4, [&](i64 task) {
    const FindLeaves own = call;  // stores of bytes could change anything that is not local
    const i64 tree = task % own.trees, end = lesser((task / own.trees + 1) * kRows, rows);
    const Node* steps = &forest.steps[own.forest.start(tree)];
    i64 row = task / own.trees * kRows;
    for (; row + kGroup <= end; row += kGroup)
      descend<kTile>([=](int) { return steps; }, forest.depths[tree], bins + row * kTile, nullptr,
                     [&](int i, int leaf) { own.store(tree, row + i, leaf); });
    for (; row < end; row++) own.store(tree, row, own.forest.from(tree).leaf(read, row));
  });
}

// Says whether the rows repay listing each node's bins, where those take more than the nine words of a byte's bins.
bool sets_pay(const FindLeaves& call) {
  i64 spare_words = call.trees * call.matrix.rows();
  for (i64 tree = 0; tree < call.trees; tree++)
    spare_words += 9 * nodes_in_use(call.forest.from(tree)) - words_of(call.forest.from(tree));
  return spare_words >= 0;
}

// Finds leaves by steps, if the table is tiles of such bins and has enough rows, and says whether it has.
template <class Bin>
bool find_leaves_by_steps(const FindLeaves& call, const Threads& threads) {
  const bool fits_offsets = !(ceil_div(call.matrix.features(), kTile) * call.matrix.tile_stride >> 32);
  if (call.matrix.item_size != sizeof(Bin) || !steps_pay(call.matrix, call.forest) || !fits_offsets) return false;
  if (!call.forest.sets.bitset_words) take_steps<Step, Bin>(call, threads);
  else if (sets_pay(call)) take_steps<SetStep, Bin>(call, threads);
  else return false;
  return true;
}

template <class Leaf>
INLINE void test_rows(const FindLeaves& call, const RangeTests& tests, i64 tree, i64 begin, i64 end) {
  const i64 last = call.matrix.rows() - RangeTests::kRows;
  for (i64 row = begin; row < end; row += RangeTests::kRows) {
    const i64 first = lesser(row, last);  // the last rows overlap those before
    Leaf* __restrict leaves = static_cast<Leaf*>(call.leaves) + tree * call.rows + first;
    tests.run(call.columns + first, call.matrix.tile_stride / kTile, [=](int i, int leaf) { leaves[i] = leaf; });
  }
}

// Finds leaves by trying every split, if the trees are small enough, and says whether it has.
bool find_leaves_by_ranges(const FindLeaves& call, const Threads& threads) {
  const i64 rows = call.matrix.rows(), blocks = greater<i64>(rows / (16 * RangeTests::kRows), 1);
  if (!call.columns || call.item_size > 2 || rows < RangeTests::kRows) return false;
  std::vector<RangeTests> tests;
  for (i64 tree = 0; tree < call.trees; tree++)
    if (!tests.emplace_back(call.forest.from(tree)).pays()) return false;
  threads.run(blocks * call.trees, call.trees * rows, [&](i64 task) {
    const i64 tree = task % call.trees, block = task / call.trees, begin = block * 16 * RangeTests::kRows;
    const i64 end = block + 1 == blocks ? rows : begin + 16 * RangeTests::kRows;
    if (call.item_size == 1) vectorized<test_rows<u8>>(call, tests[tree], tree, begin, end);
    else vectorized<test_rows<u16>>(call, tests[tree], tree, begin, end);
  });
  return true;
}

}  // namespace

CPU_KERNEL(find_leaves, FindLeaves) {
  const i64 rows = call.matrix.rows();
  for (i64 tree = 0; tree < call.trees; tree++)
    memset(static_cast<u8*>(call.leaves) + (tree * call.rows + rows) * call.item_size, 0, (call.rows - rows) * call.item_size);
  if (find_leaves_by_ranges(call, threads)) return;
  if (find_leaves_by_steps<u8>(call, threads) || find_leaves_by_steps<u16>(call, threads)) return;
  constexpr i64 kRows = 8 * kBlock;
  const i64 blocks = ceil_div(rows, kRows);
  const auto walk_blocks = [&](auto read) {
    threads.run(blocks * call.trees, call.trees * rows * 8, [&](i64 task) {
      const i64 tree = task % call.trees, begin = task / call.trees * kRows;
      walk_tree(call.forest.from(tree), read, begin, lesser(begin + kRows, rows),
                [call, tree](i64 row, int leaf) { call.store(tree, row, leaf); });
    });
  };
  if (call.matrix.item_size == 4 && !call.matrix.starts && call.matrix.features() > 32) walk_blocks(FetchingReader{FloatReader(call.matrix)});
  else with_reader(call.matrix, walk_blocks);
}
