// Finds the areas under curves. A thread takes one curve.
#include "../curves.h"
#include "runtime.h"

CPU_KERNEL(curve_areas, CurveAreas) {
  threads.run(call.batch, call.batch * call.places * 3, [&](i64 curve) {
    Point total{}, from{}, to{};
    for (i64 place = 0; place < call.places; place++) total = total + call.weight(curve, place);
    const StepArea step_area(call, curve, total);
    u64 area = 0;
    for (i64 place = 0; place < call.places; place++) {
      to = to + call.weight(curve, place);
      if (call.ends_step(curve, place)) area += step_area(from, to), from = to;
    }
    call.areas[curve] = {i64(area), total};
  });
}
