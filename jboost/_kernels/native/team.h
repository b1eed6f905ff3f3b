// Lets bookkeeping be written once, for a team of threads: a CUDA block (cuda/block.cuh) or one CPU thread (cpu/team.h).
// A team has rank(), size(), sync(), sum_before(value, total), sort(items, count) and keep_smallest_draws(...).
// All its threads must reach each of these together.
#pragma once
#include "common.h"

template <class Team, class T>
INLINE T team_sum(Team team, T value) {
  T total;
  team.sum_before(value, total);
  return total;
}

// Calls visit(i, the sum of the amounts before it) for each i below `count`, and returns the sum of all.
template <class Team, class Amount, class Visit>
INLINE int scan(Team team, int count, Amount amount, Visit visit) {
  int done = 0;
  for (int first = 0; first < count; first += team.size()) {
    const int i = first + team.rank();
    int total;
    const int before = done + team.sum_before(i < count ? int(amount(i)) : 0, total);
    if (i < count) visit(i, before);
    done += total;
  }
  team.sync();
  return done;
}

// Calls emit(i, how many were chosen before it) for each chosen i below `count`, and returns their number.
template <class Team, class Chosen, class Emit>
INLINE int compact(Team team, int count, Chosen chosen, Emit emit) {
  bool own;
  return scan(team, count, [&](int i) { return own = chosen(i); }, [&](int i, int place) { if (own) emit(i, place); });
}
