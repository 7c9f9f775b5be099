// How the kernels read an entry of Y = (x - shift) * up * roots. kernel.py puts this file in front
// of each of them, and before it three types: Raw, that of x; Exact, that of the arithmetic; and
// Work, that of y and its running sums.

struct Half { unsigned short bits; };

template <class From, class To> __device__ void convert(From x, To& y) { y = (To) x; }

// CuPy compiles with -ftz=true, which flushes float32 subnormals even in a cast.
// So they are converted as whole multiples of the smallest one.
#define SMALLEST_FLOAT 1.401298464324817e-45   // 2^-149
#define SMALLEST_NORMAL 1.1754943508222875e-38 // 2^-126

__device__ void convert(float x, double& y) {
    unsigned bits = __float_as_uint(x);
    if (bits & 0x7f800000u) y = x;
    else y = (bits & 0x007fffffu) * (bits >> 31 ? -SMALLEST_FLOAT : SMALLEST_FLOAT);
}

__device__ void convert(double x, float& y) {
    if (fabs(x) < SMALLEST_NORMAL) {
        unsigned multiple = (unsigned) rint(fabs(x) * (1 / SMALLEST_FLOAT));
        y = __uint_as_float(x < 0 ? multiple | 0x80000000u : multiple);
    } else y = (float) x;
}

// By hand, so that no header is needed.
template <class To> __device__ void convert(Half x, To& y) {
    unsigned exponent = x.bits >> 10 & 31, fraction = x.bits & 1023;
    float size = exponent == 0 ? fraction * 5.9604644775390625e-8f // 2^-24
        : __uint_as_float((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
    y = x.bits >> 15 ? -size : size;
}

// `roots` may be null.
__device__ Work centred(Raw x, Exact shift, Exact up, const Work* roots, long long row) {
    Exact exact;
    convert(x, exact);
    exact = (exact - shift) * up;
    if (roots) exact *= roots[row];
    // Last, so that no float32 arithmetic comes between a subnormal and its store.
    Work value;
    convert(exact, value);
    return value;
}

__device__ long long thread_number() { return (long long) blockIdx.x * blockDim.x + threadIdx.x; }

// A thread takes one run, which is every runs-th row of one column. Neighbouring threads read
// neighbouring addresses.
struct Place { long long run, column; };

__device__ Place place_of(long long thread, long long columns, long long runs, bool by_columns) {
    if (by_columns) return {thread % runs, thread / runs};
    return {thread / columns, thread % columns};
}
