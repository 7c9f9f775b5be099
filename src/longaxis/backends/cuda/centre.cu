// y = (x - shift) * up * roots, with partial column sums, in one trip through memory.
// Any pointer but x may be null. Steps count entries. kernel.py puts three types in front:
// Raw, that of x; Exact, that of the arithmetic; Work, that of y and its running sums.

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

// A thread takes every runs-th row of one column, and shares nothing with other threads.
// `totals` has a row for each run: the sums of y * weights, then with two powers those of y * y.
extern "C" __global__ void centre(
    const Raw* __restrict__ x, long long x_row_step, long long x_column_step,
    Work* __restrict__ y, long long y_row_step, long long y_column_step,
    const Exact* shift, const Work* up, const Work* roots, const Work* weights,
    double* totals, long long powers,
    long long rows, long long columns, long long runs, long long by_columns
) {
    long long thread = (long long) blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= runs * columns) return;
    // Neighbouring threads read neighbouring addresses.
    long long run = by_columns ? thread % runs : thread / columns;
    long long column = by_columns ? thread / runs : thread % columns;
    Exact own_shift = shift ? shift[column] : 0, own_up = up ? up[column] : 1;
    Work sum = 0, squares = 0;
    for (long long row = run; row < rows; row += runs) {
        Exact exact;
        convert(x[row * x_row_step + column * x_column_step], exact);
        exact = (exact - own_shift) * own_up;
        if (roots) exact *= roots[row];
        // Last, so that no float32 arithmetic comes between a subnormal and its store.
        Work value;
        convert(exact, value);
        if (y) y[row * y_row_step + column * y_column_step] = value;
        sum += weights ? value * weights[row] : value;
        squares += value * value;
    }
    if (powers > 0) totals[run * powers * columns + column] = sum;
    if (powers > 1) totals[(run * powers + 1) * columns + column] = squares;
}
