/* What lies between attention's products. A team has one query's row of each matrix of scores, and
 * changes it in place. */
#include "core/backend/philox.h"
#include "cuda/attention.h"
#include "cuda/softmax.cuh"

namespace {

/* The arrays of the nest over the rows. */
enum {
    SCORES,
    MASK,
    HIDDEN,
    MASK_CHANGE
};

/* It can be absent, and is then zero. */
template <class T> struct mask {
    const T *data;
    int64_t step; /* from one key to the next */

    mask(const lf_array *array)
        : data(array ? (const T *)array->data : nullptr),
          step(array ? array->stride[array->rank - 1] : 0) {
    }
    __device__ T operator()(int64_t row_offset, int key) const {
        return data ? data[row_offset + key * step] : 0;
    }
};

/* W, which is drawn again whenever it is needed. */
template <class T> struct dropout {
    uint64_t key, stream, first_index;
    float probability;
    T kept;

    __device__ T operator()(int c) const {
        if (probability == 0)
            return kept;
        return lf_uniform_f32(lf_philox(key, stream, first_index + c).low) >= probability ? kept
                                                                                          : 0;
    }
};

template <class T, int Order> struct weighing {
    nest rows;
    T *scores[LF_SCORE_MATRICES];
    mask<T> M, dM;
    mask<uint8_t> hidden;
    dropout<T> of_first_row;
    const uint64_t *held_key; /* if not null, it replaces the dropout's key */
    int64_t heads, L, S, first, strip_rows;
    bool is_causal, has_stream_per_lane;

    /* Brings in the masks, and the dropout of G V' and G dV'. */
    __device__ void prepare(const team &t, const int64_t *at, const dropout<T> &W) const {
        T *P = scores[LF_SCORES_P] + at[SCORES];
        if (M.data || hidden.data)
            t.each([&](int c) {
                P[c] = hidden(at[HIDDEN], c) ? T(-INFINITY) : P[c] + M(at[MASK], c);
            });
        if (Order == 2 && dM.data)
            t.each([&](int c) { scores[LF_SCORES_C][at[SCORES] + c] += dM(at[MASK_CHANGE], c); });
        if (Order > 0 && W.probability > 0)
            t.each([&](int c) {
                T factor = W(c);
                scores[LF_SCORES_A][at[SCORES] + c] *= factor;
                if (Order == 2)
                    scores[LF_SCORES_B][at[SCORES] + c] *= factor;
            });
    }

    __device__ void weigh(const team &t, int64_t start, const dropout<T> &W) const {
        T *P = scores[LF_SCORES_P] + start;
        const softmax_row<T> softmax(t, P); /* its barriers also follow what `prepare` wrote */
        t.each([&](int c) { P[c] = softmax.p(P[c]) * (Order == 0 ? W(c) : 1); });
        if constexpr (Order == 1) {
            T *R = scores[LF_SCORES_A] + start;
            const auto A = centred(t, P, softmax.majority, columns_of(R));
            t.each([&](int c) {
                R[c] = P[c] * A(c);
                P[c] *= W(c);
            });
        } else if constexpr (Order == 2) {
            T *R = scores[LF_SCORES_A] + start, *PCW = scores[LF_SCORES_C] + start,
              *dR = scores[LF_SCORES_B] + start;
            const auto A = centred(t, P, softmax.majority, columns_of(R));
            const auto C = centred(t, P, softmax.majority, columns_of(PCW));
            const auto B =
                centred(t, P, softmax.majority, [&](int c) { return fma(C(c), A(c), dR[c]); });
            t.each([&](int c) {
                T p = P[c], own_A = A(c), own_B = B(c), own_C = C(c), PW = p * W(c);
                P[c] = PW;
                R[c] = p * own_A;
                PCW[c] = PW * own_C;
                dR[c] = p * own_B;
            });
        }
    }

    __device__ void operator()(const team &whole) const {
        int64_t at[MOST_OPERANDS] = {};
        rows.advance(at, whole.row);
        int64_t lane = whole.row, i = first + split_off(lane, strip_rows),
                head = split_off(lane, heads);
        dropout<T> W = of_first_row;
        W.key = held_key ? *held_key : W.key;
        W.stream += has_stream_per_lane ? lane : 0;
        W.first_index = (head * L + i) * S;
        const team seen = whole.up_to(is_causal ? i + 1 : S);
        prepare(seen, at, W);
        weigh(seen, at[SCORES], W);
        if (!is_causal)
            return;
        whole.each([&](int c) {
            for (int matrix = 0; c > i && matrix < 1 << Order; matrix++)
                scores[matrix][at[SCORES] + c] = 0;
        });
    }
};

template <class T, int Order> void weigh_scores(lf_gpu *gpu, const lf_strip *s) {
    const lf_attend_attrs &attrs = s->launch->attrs->attend;
    const int inputs[] = {LF_ATTEND_M, LF_ATTEND_HIDDEN, LF_ATTEND_DM};
    lf_array parts[MOST_OPERANDS] = {lf_scores_by_head(s, LF_SCORES_P)};
    const lf_array *given[MOST_OPERANDS] = {&parts[SCORES]};
    parts[SCORES].shape[parts[SCORES].rank - 1] = 1;
    for (int array = MASK; array <= MASK_CHANGE; array++) {
        if (const lf_array *whole = s->launch->in[inputs[array - MASK]]) {
            parts[array] = lf_strip_of(s, whole);
            given[array] = &parts[array];
        }
    }
    weighing<T, Order> op = {
        nest_over(s->launch->lanes, given[SCORES], given[MASK], given[HIDDEN], given[MASK_CHANGE]),
        {},
        given[MASK],
        given[MASK_CHANGE],
        given[HIDDEN],
        {attrs.draws.key, attrs.draws.stream, 0, (float)attrs.dropout,
         (T)(1 / (1 - attrs.dropout))},
        gpu->key,
        s->n.groups * s->n.sharers,
        s->n.L,
        s->n.S,
        s->first,
        s->rows,
        attrs.causal,
        attrs.draws.per_lane};
    for (int matrix = 0; matrix < 1 << Order; matrix++)
        op.scores[matrix] = (T *)s->scores[matrix].data;
    /* With more matrices a thread takes fewer columns, so that the rows in work fit the cache. */
    by_teams(gpu, op, op.rows.count(), s->keys, Order == 2 ? 8 : 16);
}

} // namespace

void lf_weigh_scores(lf_gpu *gpu, const lf_strip *strip, int order) {
    with_float(strip->scores[LF_SCORES_P].dtype, [&](auto zero) {
        using T = decltype(zero);
        (order == 0   ? weigh_scores<T, 0>
         : order == 1 ? weigh_scores<T, 1>
                      : weigh_scores<T, 2>)(gpu, strip);
    });
}
