/* Which sanitizers this file is compiled with, by gcc or clang. Each macro is 0 or 1. */
#ifndef LF_SANITIZERS_H
#define LF_SANITIZERS_H

#if defined(__SANITIZE_ADDRESS__)
#define LF_HAS_ASAN 1
#elif defined(__has_feature)
#define LF_HAS_ASAN __has_feature(address_sanitizer)
#else
#define LF_HAS_ASAN 0
#endif

#if LF_HAS_ASAN || defined(__SANITIZE_THREAD__)
#define LF_IS_SANITIZED 1
#elif defined(__has_feature)
#define LF_IS_SANITIZED __has_feature(thread_sanitizer)
#else
#define LF_IS_SANITIZED 0
#endif

#endif
