/* loft: gradients through training loops. This includes all of libloft's API; base.h has the
 * conventions. Files and data sets are in loft/data.h and libloft-data. */
#ifndef LOFT_H
#define LOFT_H

#include "loft/algorithms.h"
#include "loft/attribution.h"
#include "loft/base.h"
#include "loft/binding.h"
#include "loft/custom.h"
#include "loft/debug.h"
#include "loft/device.h"
#include "loft/dlpack.h"
#include "loft/error.h"
#include "loft/grad.h"
#include "loft/implicit.h"
#include "loft/init.h"
#include "loft/inner.h"
#include "loft/language.h"
#include "loft/layers.h"
#include "loft/losses.h"
#include "loft/memory.h"
#include "loft/models.h"
#include "loft/module.h"
#include "loft/ops.h"
#include "loft/optim.h"
#include "loft/params.h"
#include "loft/random.h"
#include "loft/ranks.h"
#include "loft/recompute.h"
#include "loft/reweight.h"
#include "loft/scope.h"
#include "loft/tasks.h"
#include "loft/tensor.h"
#include "loft/threads.h"
#include "loft/transformer.h"
#include "loft/unroll.h"

#endif
