#include "common/finite.h"

#include <math.h>

loft_tensor score_if_finite(loft_tensor score, loft_tensor outputs) {
    loft_tensor faults =
        loft_where(loft_isfinite(outputs), loft_scalar(LOFT_F32, 0), loft_scalar(LOFT_F32, 1));
    return loft_where(loft_cast(loft_sum(faults), LOFT_BOOL), loft_full_like(score, NAN), score);
}

bool is_finite(loft_tensor x) {
    if (loft_error_status())
        return false;
    if (loft_dtype_of(x) == LOFT_I64 || loft_dtype_of(x) == LOFT_BOOL || loft_numel(x) == 0)
        return true;
    LOFT_NO_GRAD(checking);
    return !isnan(loft_item(score_if_finite(loft_scalar(LOFT_F64, 0), x)));
}

const char *first_not_finite(loft_params table) {
    for (int i = 0; !loft_error_status() && i < loft_params_count(table); i++) {
        LOFT_SCOPE(entry);
        if (!is_finite(loft_params_at(table, i)) && !loft_error_status())
            return loft_params_name(table, i);
    }
    return NULL;
}
