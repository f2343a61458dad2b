/* Guards for C++17, over the C API of loft.h. Each does its work when it is destroyed, so also when
 * an exception passes. None throws: a failure is the thread's error, as in C. An exception must not
 * leave a function that loft calls. */
#ifndef LOFT_HPP
#define LOFT_HPP

#include "loft/loft.h"

#include <utility>

namespace loft {

/* An option struct with every default: auto options = loft::options<loft_inner_options>(). */
template <class Options> constexpr Options options() noexcept {
    Options defaults{};
    defaults.size = sizeof defaults;
    return defaults;
}

/* Opens a scope, and closes it unless loft_scope_close has. It converts to its handle. */
class scope {
  public:
    [[nodiscard]] explicit scope(const char *name = nullptr) noexcept
        : scope(loft_scope_open(name)) {
    }
    scope(const scope &) = delete;
    scope &operator=(const scope &) = delete;
    ~scope() {
        loft_scope_cleanup(&handle_);
    }
    operator loft_scope() const noexcept {
        return handle_;
    }

  protected:
    explicit scope(loft_scope opened) noexcept : handle_(opened) {
    }

  private:
    const loft_scope handle_;
};

/* A scope in which ops record no graph. */
class no_grad : public scope {
  public:
    [[nodiscard]] explicit no_grad(const char *name = nullptr) noexcept
        : scope(loft_scope_open_no_grad(name)) {
    }
};

/* The same for an inner context, on a model, a table or another context. */
class inner {
  public:
    [[nodiscard]] inner(loft_module model, loft_optim optim,
                        const loft_inner_options &with = options<loft_inner_options>()) noexcept
        : handle_(loft_inner_open(model, optim, &with)) {
    }
    [[nodiscard]] inner(loft_params params, loft_optim optim,
                        const loft_inner_options &with = options<loft_inner_options>()) noexcept
        : handle_(loft_inner_open_params(params, optim, &with)) {
    }
    [[nodiscard]] inner(loft_inner outer, loft_optim optim,
                        const loft_inner_options &with = options<loft_inner_options>()) noexcept
        : handle_(loft_inner_open_nested(outer, optim, &with)) {
    }
    inner(const inner &) = delete;
    inner &operator=(const inner &) = delete;
    ~inner() {
        loft_inner_cleanup(&handle_);
    }
    operator loft_inner() const noexcept {
        return handle_;
    }

  private:
    const loft_inner handle_;
};

/* Keeps a tensor, table, module, optimizer or meta-learner, as loft_keep does, and releases it. A
 * kept tensor or table is a copy of its values. It can be moved, which leaves the null handle
 * behind. */
template <class Handle> class kept {
  public:
    kept() noexcept = default;
    explicit kept(Handle handle) noexcept : handle_(keep(handle)) {
    }
    kept(kept &&other) noexcept : handle_(std::exchange(other.handle_, Handle{})) {
    }
    kept &operator=(kept other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~kept() {
        loft_release(handle_);
    }
    operator Handle() const noexcept {
        return handle_;
    }

  private:
    static loft_tensor keep(loft_tensor x) noexcept {
        return loft_keep(x);
    }
    static loft_params keep(loft_params table) noexcept {
        return loft_params_keep(table);
    }
    static loft_module keep(loft_module module) noexcept {
        return loft_module_keep(module);
    }
    static loft_optim keep(loft_optim optim) noexcept {
        return loft_optim_keep(optim);
    }
    static loft_meta keep(loft_meta meta) noexcept {
        return loft_meta_keep(meta);
    }

    Handle handle_{};
};

} // namespace loft

#endif
