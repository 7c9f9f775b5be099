// One step of projector.py: x becomes x^2 if its trace is above `rank`, and else 2x - x^2.
// Traces are whole multiples of 1 / UNIT, so that the order of their additions cannot matter.

#define UNIT 4294967296.0

extern "C" __global__ void purify(
    double* __restrict__ x, const double* __restrict__ squared, long long size,
    unsigned long long* traces, long long rank
) {
    long long place = thread_number();
    if (place >= size * size) return;
    bool is_above = (long long) traces[0] > rank * UNIT;
    double entry = is_above ? squared[place] : 2 * x[place] - squared[place];
    x[place] = entry;
    if (place % (size + 1) == 0) atomicAdd(traces + 1, (long long) (entry * UNIT));
}
