/* Runs launches that arrive on stdin, so that the sanitizers can watch the CUDA source without Python in the process.
 * sanitized.py is the other end. Every tensor gets an allocation of exactly its size, with its own alignment. */

#include <stdint.h>
#include <stdio.h>

#include SOURCE

static int64_t receive() {
    int64_t number;
    if (fread(&number, 8, 1, stdin) != 1) exit(0);
    return number;
}

int main() {
    for (;;) {
        std::string name(receive(), 0);
        if (!fread(name.data(), name.size(), 1, stdin)) return 1;
        int64_t blocks = receive(), threads = receive(), teams = receive(), shared = receive(), count = receive();
        std::vector<int64_t> values(count), sizes(count);
        std::vector<std::vector<char>> tensors(count);
        std::vector<void *> arguments(count);
        for (int i = 0; i < count; i++) {
            values[i] = receive(), sizes[i] = receive(), arguments[i] = &values[i];
            if (sizes[i] < 0) continue;
            tensors[i].resize(values[i] % 16 + sizes[i]);
            values[i] = (int64_t)tensors[i].data() + values[i] % 16;
            if (sizes[i] && !fread((void *)values[i], sizes[i], 1, stdin)) return 1;
        }
        launch(name.c_str(), blocks, threads, teams, shared, arguments.data());
        for (int i = 0; i < count; i++)
            if (sizes[i] > 0) fwrite((void *)values[i], sizes[i], 1, stdout);
        fflush(stdout);
    }
}
