// Y with its partial column sums, in one trip through memory. Any pointer but x may be null.
// Strides count entries. `totals` has a row for each run: the sums of y * weights, and then with
// two powers those of y * y.
extern "C" __global__ void centre(
    const Raw* __restrict__ x, long long x_row_stride, long long x_column_stride,
    Work* __restrict__ y, long long y_row_stride, long long y_column_stride,
    const Exact* shift, const Work* up, const Work* roots, const Work* weights,
    double* totals, long long powers,
    long long rows, long long columns, long long runs, long long by_columns
) {
    if (thread_number() >= runs * columns) return;
    auto [run, column] = place_of(thread_number(), columns, runs, by_columns);
    Exact own_shift = shift ? shift[column] : 0, own_up = up ? up[column] : 1;
    Work sum = 0, squares = 0;
#pragma unroll 8
    for (long long row = run; row < rows; row += runs) {
        Raw entry = x[row * x_row_stride + column * x_column_stride];
        Work value = centred(entry, own_shift, own_up, roots, row);
        if (y) y[row * y_row_stride + column * y_column_stride] = value;
        sum += weights ? value * weights[row] : value;
        squares += value * value;
    }
    if (powers > 0) totals[run * powers * columns + column] = sum;
    if (powers > 1) totals[(run * powers + 1) * columns + column] = squares;
}
