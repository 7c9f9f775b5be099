// The two ends of digits.py: from Y to signed bytes, and from their products to a Gram matrix.
// Work is float. `ranges` has two rows: a guess of each column's largest size, and the true one
// where that guess was too small.

#define LARGEST 32638.0f // Two digits reach 256 * 127 + 127, and dither may add one.
#define CHUNK 32         // Entries that a thread loads at once, and stores as one sector a digit.
#define HEADROOM 2.0f    // Over the largest size in the sample.

enum Stage { GUESS, ROUND, REDO };
struct alignas(16) Words { unsigned at[4]; };

__device__ float scale_of(float range) { return fminf(LARGEST / range, 1e30f); }

__device__ unsigned scrambled(unsigned bits) {
    for (int round = 0; round < 3; round++) bits = (bits ^ bits >> 15) * 0x2c1b3c6du + 1;
    return bits ^ bits >> 16;
}

// Column j fills rows 2j and 2j + 1 of `digits`, with the high and the low digit of each entry.
// A run has `length` entries, with zeros past the last row. A Gram matrix does not depend on the
// order of the rows, so each chunk goes next to the same chunk of the neighbouring run.
// `totals` is as in centre.cu, with two powers. A negative seed rounds without dither.
extern "C" __global__ void to_digits(
    const Raw* __restrict__ x, long long x_row_stride, long long x_column_stride,
    signed char* __restrict__ digits, float* ranges,
    const Exact* shift, const Work* up, const Work* roots, const Work* weights,
    double* totals, long long stage, long long seed, long long length,
    long long rows, long long columns, long long runs, long long by_columns
) {
    if (thread_number() >= runs * columns) return;
    Place place = place_of(thread_number(), columns, runs, by_columns);
    long long run = place.run, column = place.column;
    float range = stage == GUESS ? 0 : ranges[(stage == REDO) * columns + column];
    if (stage == REDO && range == 0) return;
    Exact own_shift = shift ? shift[column] : 0, own_up = up ? up[column] : 1;
    float scale = scale_of(range), spread = seed < 0 ? 0 : 0x1p-32f;
    float sum = 0, squares = 0, largest = 0;
    unsigned random = scrambled(scrambled(seed + run) + column);
    const Raw* next = x + run * x_row_stride + column * x_column_stride;
    int count = (rows - run + runs - 1) / runs;
    for (int start = 0; start < length; start += CHUNK) {
        float values[CHUNK];
        auto read = [&](int i, const Work* roots, const Work* weights) {
            long long row = run + (start + i) * runs;
            values[i] = centred(*next, own_shift, own_up, roots, row);
            sum += weights ? values[i] * weights[row] : values[i];
            next += runs * x_row_stride;
        };
        // The usual case has no branch, so that all its loads are in flight at once.
        if (start + CHUNK <= count && !weights && !roots) {
#pragma unroll
            for (int i = 0; i < CHUNK; i++) read(i, nullptr, nullptr);
        } else {
#pragma unroll
            for (int i = 0; i < CHUNK; i++) {
                if (start + i < count) read(i, roots, weights);
                else values[i] = 0;
            }
        }
        auto rounded = [&](int i) {
            squares += values[i] * values[i];
            largest = fmaxf(largest, fabsf(values[i]));
            random = random * 747796405u + 2891336453u;
            // Beside 1.5 * 2^23 a float holds only whole numbers, which show in its low bits.
            // With 128 more, the lowest byte is the low digit plus 128.
            float dithered = values[i] * scale + (int) random * spread;
            return __float_as_uint(dithered + (0x1.8p23f + 128));
        };
        Words high[CHUNK / 16], low[CHUNK / 16];
#pragma unroll
        for (int i = 0; i < CHUNK; i += 4) {
            unsigned a = rounded(i), b = rounded(i + 1), c = rounded(i + 2), d = rounded(i + 3);
            unsigned ab = __byte_perm(a, b, 0x5140), cd = __byte_perm(c, d, 0x5140);
            high[i / 16].at[i / 4 % 4] = __byte_perm(ab, cd, 0x7632);
            low[i / 16].at[i / 4 % 4] = __byte_perm(ab, cd, 0x5410) ^ 0x80808080u;
        }
        if (stage == GUESS) continue;
        signed char* target = digits + (2 * column * length + start) * runs + run * CHUNK;
#pragma unroll
        for (int i = 0; i < CHUNK / 16; i++) {
            ((Words*) target)[i] = high[i];
            ((Words*) (target + length * runs))[i] = low[i];
        }
    }
    if (stage == REDO) return;
    // Floats that are not negative have the order of their bits.
    unsigned* noted = (unsigned*) ranges + (stage == ROUND) * columns + column;
    if (largest > range) atomicMax(noted, __float_as_uint(largest * (stage ? 1 : HEADROOM)));
    if (stage == GUESS) return;
    totals[2 * run * columns + column] = sum;
    totals[(2 * run + 1) * columns + column] = squares;
}

// `products` holds, for each slab, the digits of `height` columns times those of `breadth` columns,
// both counted from column `first`. A thread adds up one entry, and stores it on both sides of the
// diagonal.
extern "C" __global__ void from_digits(
    const int* __restrict__ products, long long slabs, long long height, long long breadth,
    const float* ranges, double* square, double* peaks, long long first, long long columns
) {
    long long down = thread_number() / breadth, across = thread_number() % breadth;
    long long i = first + down, j = first + across, total = 0;
    if (down >= height || j < i || j >= columns) return;
#pragma unroll 8
    for (long long slab = 0; slab < slabs; slab++) {
        const int* high = products + 4 * (slab * height + down) * breadth + 2 * across;
        const int* low = high + 2 * breadth;
        total += 65536LL * high[0] + 256LL * high[1] + 256LL * low[0] + low[1];
    }
    float range = fmaxf(ranges[i], ranges[columns + i]);
    double scales = (double) scale_of(range) * scale_of(fmaxf(ranges[j], ranges[columns + j]));
    square[i * columns + j] = square[j * columns + i] = total / scales;
    if (i == j) peaks[i] = range ? 32767.0 * 32767.0 / scales : 0;
}
