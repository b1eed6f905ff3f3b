// Sums the histograms of sparse tables.
#include <memory>

#include "../histogram.h"
#include "runtime.h"
#include "sparse_rows.h"

namespace {

constexpr i64 kFeaturesAtOnce = 4096;

// Some rows of a job. A job's first piece adds to the pool, and each other one to cells of its own.
struct Piece {
  i64 job;
  int begin, end;
  std::unique_ptr<Sums[]> own;
  Sums total;
};

INLINE Sums add_entries(const SparseHistogram& call, const Piece& piece, Sums* sums) {
  const i64 tree = piece.job / call.batch;
  const Matrix bins = call.bins;
  const Pair* pairs = call.pairs + tree * call.index.rows;
  const int* rows = call.index.rows_of(call.owner(tree), call.nodes[piece.job]);
  Cell *cells = reinterpret_cast<Cell*>(sums), total = {0, 0};
  for (int i = piece.begin, end = piece.end; i < end; i++) {
    prefetch_rows_ahead(bins, rows, i, end);
    __builtin_prefetch(pairs + rows[lesser(i + 8, end - 1)]);
    const int row = rows[i];
    const Cell pair = {i64(pairs[row].grad), i64(pairs[row].hess)};
    total += pair;
    for (int at = bins.starts[row], stop = bins.starts[row + 1]; at < stop; at++) cells[bins.keys[at]] += pair;
  }
  return {total[0], total[1]};
}

}  // namespace

CPU_KERNEL(sparse_histogram, SparseHistogram) {
  const i64 jobs = call.trees * call.batch, n_cells = call.offsets[call.features];
  const i64 row_length = call.bins.starts[call.bins.rows()] / call.bins.rows() + 1;
  i64 rows = 0, live = 0;
  for (i64 job = 0; job < jobs; job++) rows += call.rows_in(job), live += call.nodes[job] >= 0;
  const i64 nanoseconds = rows * row_length * 2 + live * n_cells, workers = threads.worth(nanoseconds);

  std::vector<Piece> pieces;
  std::vector<size_t> first_pieces;
  for (i64 job = 0; job < jobs; job++) {
    if (call.nodes[job] < 0) continue;
    // A piece must have more entries than cells to repay clearing and merging them.
    const i64 count = call.rows_in(job), share = ceil_div(count * workers, rows + 1);
    const i64 parts = greater<i64>(lesser(share, count * row_length / (2 * n_cells)), 1);
    first_pieces.push_back(pieces.size());
    for (i64 part = 0; part < parts; part++) {
      pieces.push_back({job, int(part * count / parts), int((part + 1) * count / parts), nullptr, {0, 0}});
      if (part) pieces.back().own.reset(new Sums[n_cells]);
    }
  }
  first_pieces.push_back(pieces.size());

  threads.run(pieces.size(), nanoseconds, [&](i64 task) {
    Piece& piece = pieces[task];
    Sums* cells = piece.own ? piece.own.get() : call.cells_of(piece.job);
    memset(cells, 0, n_cells * sizeof(Sums));
    piece.total = vectorized<add_entries>(call, piece, cells);
  });

  const i64 chunks = ceil_div(call.features, kFeaturesAtOnce);
  threads.run(live * chunks, pieces.size() * n_cells * 2, [&](i64 task) {
    const size_t first = first_pieces[task / chunks], last = first_pieces[task / chunks + 1];
    const i64 begin = task % chunks * kFeaturesAtOnce, end = lesser(begin + kFeaturesAtOnce, call.features);
    Sums *cells = call.cells_of(pieces[first].job), total = pieces[first].total;
    for (size_t other = first + 1; other < last; other++) {
      const Sums* own = pieces[other].own.get();
      for (int cell = call.offsets[begin], stop = call.offsets[end]; cell < stop; cell++) cells[cell] = cells[cell] + own[cell];
      total = total + pieces[other].total;
    }
    for (i64 feature = begin; feature < end; feature++) call.add_absent(cells, total, feature);
  });
}
