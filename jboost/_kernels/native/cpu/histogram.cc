// Sums the histograms of dense tables.
#include <mutex>

#include "tile_sums.h"

namespace {

constexpr int kSmallestPiece = 2048;  // rows that pay for a histogram of their own
constexpr int kAmplePiece = 16384;    // rows beside which such a histogram costs little

struct Task {
  i64 job, tile;
  int begin, end;
  bool whole;  // the only task for its job and tile
};

// Adds a task's rows to its cells. `cells` begins at the tile's first feature.
INLINE void add_rows(const Histogram& call, const Task& task, Sums* cells) {
  const TileSums sums(call, task.job, task.tile, cells);
  call.bins.item_size == 2 ? sums.add<u16>(task.begin, task.end) : sums.add<u8>(task.begin, task.end);
}

// Calls visit(begin, end) for each run of a tile's cells that a job needs, counted from the tile's first.
template <class Visit>
void for_needed_cells(const Histogram& call, i64 job, i64 tile, Visit visit) {
  const TileFeatures own(call, job, tile);
  const i64 tree = job / call.batch, first = own.first, last = own.end;
  for (i64 f = first; f < last; f++) {
    const i64 begin = f;
    while (f < last && call.needs(tree, f)) f++;
    if (f > begin) visit(call.offsets[begin] - call.offsets[first], call.offsets[f] - call.offsets[first]);
  }
}

}  // namespace

CPU_KERNEL(copy_columns, CopyColumns) {
  constexpr i64 kRows = 512;  // that stay in the nearest cache while a new tile is filled
  const i64 tiles = call.sample.tiles_used(), rows = call.bins.rows(), blocks = ceil_div(rows, kRows);
  threads.run(call.trees * tiles * blocks, call.trees * tiles * rows * kTile, [&](i64 task) {
    const i64 tree = task / blocks / tiles, tile = task / blocks % tiles, begin = task % blocks * kRows;
    const i64 count = lesser(kRows, rows - begin);
    u8* __restrict to = call.sample.tile(tree, tile, call.index.rows) + begin * kTile;
    for (int lane = 0; lane < kTile && call.sample.feature(tree, tile, lane) >= 0; lane++) {
      const u8* __restrict from = DenseReader<u8>{call.bins}.address(begin, call.sample.feature(tree, tile, lane));
#pragma GCC unroll 8
      for (i64 row = 0; row < count; row++) to[row * kTile + lane] = from[row * kTile];
    }
  });
}

CPU_KERNEL(histogram, Histogram) {
  const i64 jobs = call.trees * call.batch, copied = call.sample.tiles_used();
  const i64 tiles = copied ? copied : ceil_div(call.bins.features(), kTile);
  const auto cells_of = [&](i64 job, i64 tile) {
    return call.pool.slot(job / call.batch, call.slots[job]) + call.offsets[TileFeatures(call, job, tile).first];
  };
  const auto clear = [&](i64 job, i64 tile, Sums* cells) {
    for_needed_cells(call, job, tile, [=](int begin, int end) { memset(cells + begin, 0, (end - begin) * sizeof(Sums)); });
  };
  i64 rows = 0, live = 0;
  for (i64 job = 0; job < jobs; job++) rows += call.rows_in(job), live += call.nodes[job] >= 0;
  const i64 nanoseconds = (rows * call.bins.features() + live * call.offsets[call.bins.features()]) / 2;
  const int workers = threads.worth(nanoseconds);
  // Each thread gets two to eight pieces.
  const i64 share = rows * tiles / workers;
  const i64 piece = workers == 1 ? rows + 1 : greater(share / 8, std::clamp<i64>(share / 2, kSmallestPiece, kAmplePiece));

  std::vector<Task> tasks;
  for (i64 job = 0; job < jobs; job++) {
    if (call.nodes[job] < 0) continue;
    const i64 count = call.rows_in(job), pieces = greater<i64>(count / piece, 1);
    for (i64 tile = 0; tile < tiles; tile++) {
      if (pieces > 1) clear(job, tile, cells_of(job, tile));
      for (i64 p = 0; p < pieces; p++)
        tasks.push_back({job, tile, int(p * count / pieces), int((p + 1) * count / pieces), pieces == 1});
    }
  }
  // Long tasks come first, so that the threads finish together.
  std::stable_partition(tasks.begin(), tasks.end(), [&](const Task& task) { return task.end - task.begin > piece / 2; });

  std::mutex merging[16];
  threads.run(tasks.size(), nanoseconds, [&](i64 i) {
    const Task& task = tasks[i];
    Sums* cells = cells_of(task.job, task.tile);
    if (task.whole) return clear(task.job, task.tile, cells), vectorized<add_rows>(call, task, cells);
    thread_local std::vector<Sums> scratch;
    const TileFeatures features(call, task.job, task.tile);
    const size_t size = call.offsets[features.end] - call.offsets[features.first];
    if (scratch.size() < size) scratch.resize(size);
    Sums* own = scratch.data();
    clear(task.job, task.tile, own), vectorized<add_rows>(call, task, own);
    std::lock_guard lock(merging[(task.job + task.tile) % std::size(merging)]);
    for_needed_cells(call, task.job, task.tile, [=](int begin, int end) {
      for (int cell = begin; cell < end; cell++) cells[cell] = cells[cell] + own[cell];
    });
  });
}
