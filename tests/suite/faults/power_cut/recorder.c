// Preloaded into the server, it appends to the file that FLUSH_RECORD names what each flush made durable.
//
// An entry is the line "DEVICE:INODE KEPT ADDED" and then ADDED bytes, which follow the first KEPT bytes of what
// that inode held before. The bytes of a folder are a line "DEVICE:INODE KIND NAME" for each thing in it.
// Writes are not watched, so one that is never flushed leaves no trace.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BLOCK = 4096 };

struct inode {
    struct stat status;
    // It is never closed, since that would drop SQLite's locks and free the inode's number for another file.
    int reader;
    char *durable;
    size_t size;
    struct inode *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct inode *inodes;
static FILE *record;

// A flush that went unrecorded would be blamed on the server.
static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    abort();
}

// Gives NULL if another thread has just removed the name.
static struct inode *find(int folder, const char *name, const struct stat *status) {
    for (struct inode *inode = inodes; inode; inode = inode->next)
        if (inode->status.st_dev == status->st_dev && inode->status.st_ino == status->st_ino) return inode;
    int reader = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (reader < 0 && errno == ENOENT) return NULL;
    struct inode *inode = malloc(sizeof *inode);
    require(reader >= 0 && inode, name);
    *inode = (struct inode){.status = *status, .reader = reader, .next = inodes};
    return inodes = inode;
}

static void print_id(FILE *out, const struct stat *status) {
    fprintf(out, "%ju:%ju ", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
}

static char *read_folder(int reader, size_t *size) {
    char *bytes;
    FILE *out = open_memstream(&bytes, size);
    DIR *folder = fdopendir(openat(reader, ".", O_RDONLY | O_CLOEXEC));
    require(out && folder, "listing a folder");
    for (struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        struct stat status;
        if (!strcmp(name, ".") || !strcmp(name, "..") || fstatat(reader, name, &status, 0)) continue;
        if (!S_ISDIR(status.st_mode) && !find(reader, name, &status)) continue;
        print_id(out, &status);
        fprintf(out, "%s %s\n", S_ISDIR(status.st_mode) ? "folder" : "file", name);
    }
    require(!closedir(folder) && !fclose(out), "listing a folder");
    return bytes;
}

static char *read_file(int reader, size_t *size) {
    char *bytes = malloc(*size + 1);
    ssize_t count = bytes ? pread(reader, bytes, *size, 0) : -1;
    require(count >= 0, "reading a file");
    *size = count;
    return bytes;
}

// The bytes are read before the real flush and recorded after it, so neither a write that comes during it nor
// an answer that does not wait for it is covered.
static int flush(long call, int fd) {
    char path[32];
    struct stat status;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    pthread_mutex_lock(&lock);
    if (!record) record = fopen(getenv("FLUSH_RECORD"), "ae");
    require(record && !fstat(fd, &status), "opening the record");
    struct inode *inode = find(AT_FDCWD, path, &status);
    require(inode != NULL, path);

    size_t size = status.st_size, kept = 0;
    char *bytes = (S_ISDIR(status.st_mode) ? read_folder : read_file)(inode->reader, &size);
    require(!syscall(call, fd), "flushing");

    // SQLite's log mostly grows at its end, so this keeps the record small.
    size_t shared = size < inode->size ? size : inode->size;
    while (kept + BLOCK <= shared && !memcmp(bytes + kept, inode->durable + kept, BLOCK)) kept += BLOCK;
    print_id(record, &status);
    fprintf(record, "%zu %zu\n", kept, size - kept);
    require(fwrite(bytes + kept, 1, size - kept, record) == size - kept && !fflush(record), "recording");
    free(inode->durable);
    inode->durable = bytes;
    inode->size = size;
    pthread_mutex_unlock(&lock);
    return 0;
}

int fsync(int fd) { return flush(SYS_fsync, fd); }

int fdatasync(int fd) { return flush(SYS_fdatasync, fd); }
