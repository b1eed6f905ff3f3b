// Finds splits in histograms of several channels.
#include "../channel_splits.h"

#include "team.h"

namespace {

constexpr int kTurns = 256;

INLINE void scan(const ChannelSplits& call, i64 job, int feature) {
  const int first = call.offsets[feature], width = call.offsets[feature + 1] - first, sibling = call.nodes.sibling[job];
  for (int channel = 0; channel < call.channels; channel++) {
    Cell* __restrict cells = reinterpret_cast<Cell*>(call.cells(job, channel) + first);
    // A processor does not fetch ahead from one channel to the next. After the last comes the next feature's first.
    const Sums* next = channel + 1 < call.channels ? call.cells(job, channel + 1) + first : call.cells(job, 0) + first + width;
    for (int i = 0; i < lesser(width, kTurns); i += 4) __builtin_prefetch(next + i, 1, 2);
    if (sibling >= 0) {
      const Cell* other = reinterpret_cast<Cell*>(call.pool.slot(call.tree_of(job) * call.channels + channel, sibling) + first);
      for (int i = 0; i < width; i++) cells[i] -= other[i];
    } else if (!call.is_categorical(feature)) {
      Cell below = {0, 0};
      for (int i = 0; i < width; i++) below += std::exchange(cells[i], below);
    }
  }
}

INLINE void score(const SplitCandidates& candidates) {
  for (int side = 0; side < candidates.sides(); side++)
    for (int turn = 0; turn < candidates.width; turn += kTurns) candidates.score<kTurns>(side, turn, lesser(kTurns, candidates.width - turn));
}

// Takes the jobs [begin, end), which are siblings or a whole group, through some features.
INLINE void search(const ChannelSplits& call, i64 begin, i64 end, int first_feature, int end_feature) {
  for (int feature = first_feature; feature < end_feature; feature++) {
    if (!call.in_tree[call.tree_of(begin) * call.features + feature]) continue;
    for (i64 nth = begin; nth < end; nth++)
      if (const i64 job = call.in_turn(nth / 2, nth % 2); call.exists(job)) scan(call, job, feature);
    for (i64 job = begin; job < end; job = call.group_end(job)) {
      if (!call.may_split(job, feature)) continue;
      const SplitCandidates candidates(call, job, feature);
      if (candidates.categorical && !candidates.one_hot) candidates.sort_categories(Solo());
      for (i64 member = job; member < call.group_end(job) && call.exists(member); member++) score(SplitCandidates(call, member, feature));
      candidates.add_up_group(0, 1);
      fetch_max(call.winners[job], candidates.select(0, 1, [](u64 own) { return own; }));
    }
  }
}

}  // namespace

CPU_KERNEL(channel_splits, ChannelSplits) {
  const i64 jobs = call.trees * call.batch, together = call.is_symmetric ? call.batch : 2, features = call.size[1];
  std::vector<i64> firsts, live;
  for (i64 job = 0; job < jobs; job++) {
    if (!call.exists(job)) continue;
    call.winners[job] = 0, live.push_back(job);
    if (job % together == 0) firsts.push_back(job);
  }
  const i64 nanoseconds = live.size() * call.offsets[features] * (call.channels + 1);
  const i64 parts = lesser(ceil_div(8 * threads.worth(nanoseconds) - 7, greater<i64>(firsts.size(), 1)), features);
  threads.run(firsts.size() * parts, nanoseconds, [&](i64 task) {
    const i64 first = firsts[task / parts], part = task % parts;
    vectorized<search>(call, first, first + together, part * features / parts, (part + 1) * features / parts);
  });
  threads.run(live.size(), live.size() * call.channels * 100, [&](i64 task) { write_winner(call, live[task], 0, 1); });
}
