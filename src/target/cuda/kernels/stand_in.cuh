/* What stands in for a call that a library declines. It is a convolution of any layout with a
 * filter for each sample, of which a batched matrix product is the case of one tap. */

/* As in runtime/stand_in.c. The buffers are the image, the filter, a bias or none, and the result.
 */
struct fus_stand_in {
    void *buffers[4];
    i64 image[4], filter[4], result[4];
    i64 image_strides[4], filter_strides[4], result_strides[4], filter_batch_stride;
    i64 padding[2], steps[2], dilations[2];
};

template <class Factor, class T, int Side> FUS_INLINE void fus_stand_in_for(const fus_stand_in &c)
{
    typedef fus_tile<Side, Side, 32, 1, 2> tile;
    fus_await_earlier_kernels();
    const Factor *image = (const Factor *)c.buffers[0], *filter = (const Factor *)c.buffers[1];
    const T *bias = (const T *)c.buffers[2];

    const u64 pixels = c.result[2] * c.result[3], outputs = c.result[1];
    const u64 taps = c.filter[2] * c.filter[3];
    u64 n = blockIdx.x;
    const u64 first_output = fus_peel(n, (outputs + Side - 1) / Side, 0) * Side;
    const u64 first_pixel = fus_peel(n, (pixels + Side - 1) / Side, 0) * Side;
    const auto position = [](const i64(&strides)[4], u64 i, u64 j, u64 y, u64 x) {
        return i * strides[0] + j * strides[1] + y * strides[2] + x * strides[3];
    };

    const auto left = [&](u64 line, u64 term, Factor(&lanes)[1]) {
        u64 p = first_pixel + line;
        const u64 q = fus_peel(p, c.result[3], 0);
        const u64 s = fus_peel(term, c.filter[3], 0), r = fus_peel(term, c.filter[2], 0);
        const u64 y = p * c.steps[0] + r * c.dilations[0] - c.padding[0];
        const u64 x = q * c.steps[1] + s * c.dilations[1] - c.padding[1];
        const bool is_inside = y < (u64)c.image[2] && x < (u64)c.image[3];
        lanes[0] = is_inside ? image[position(c.image_strides, n, term, y, x)] : Factor();
    };
    const auto right = [&](u64 line, u64 term, Factor(&lanes)[1]) {
        const u64 s = fus_peel(term, c.filter[3], 0), r = fus_peel(term, c.filter[2], 0);
        lanes[0] = filter[n * c.filter_batch_stride +
                          position(c.filter_strides, first_output + line, term, r, s)];
    };
    const auto finish = [&](u64 row, u64 column, T sum) {
        u64 p = first_pixel + row;
        const u64 q = fus_peel(p, c.result[3], 0), k = first_output + column;
        ((T *)c.buffers[3])[position(c.result_strides, n, k, p, q)] =
            bias ? fus_add(sum, bias[k]) : sum;
    };
    fus_multiply_tile<Factor, T, fus_multiply_add, tile, fus_feed<1, true>, fus_feed<1, true>, true>(
        pixels - first_pixel, outputs - first_output, c.filter[1] * taps, (u64)8, left, right,
        finish);
}
