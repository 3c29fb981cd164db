/* Notes which sectors of memory the CUDA source reads and writes, when it is compiled for the CPU.
 *
 * With -fsanitize=kernel-address, gcc calls one of these functions before every load and store. traffic.py builds this
 * file without that flag, and links the two.
 */

#include <stdint.h>

enum { SECTOR = 32, READ = 1, WRITTEN = 2 }; /* a GPU moves memory in sectors of 32 bytes */

extern "C" {
/* The tensors of a launch, each with a byte for each of its sectors. */
struct {
    uintptr_t start, size;
    uint8_t *marks;
} watched[32];
int watched_count;

static void note(uintptr_t address, uintptr_t size, int how) {
    for (int i = 0; i < watched_count; i++) {
        uintptr_t at = address - watched[i].start;
        if (at >= watched[i].size) continue;
        for (uintptr_t sector = at / SECTOR; sector <= (at + size - 1) / SECTOR; sector++)
            if (!(watched[i].marks[sector] & how)) __atomic_fetch_or(watched[i].marks + sector, how, __ATOMIC_RELAXED);
        return;
    }
}

#define HOOKS(size)                                                                                                    \
    void __asan_load##size##_noabort(uintptr_t address) { note(address, size, READ); }                                 \
    void __asan_store##size##_noabort(uintptr_t address) { note(address, size, WRITTEN); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __asan_loadN_noabort(uintptr_t address, uintptr_t size) { note(address, size, READ); }
void __asan_storeN_noabort(uintptr_t address, uintptr_t size) { note(address, size, WRITTEN); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char *) {}
void __asan_after_dynamic_init() {}
}
