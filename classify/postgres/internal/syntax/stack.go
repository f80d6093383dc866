package syntax

/*
#include <pthread.h>
#include <stdint.h>

extern void selectgateRunOnStack(uintptr_t);

static void *enter(void *work) {
	selectgateRunOnStack((uintptr_t)work);
	return NULL;
}

static int run_on_stack(size_t size, uintptr_t work) {
	pthread_attr_t attributes;
	pthread_t thread;
	int failure = pthread_attr_init(&attributes);
	if (failure) return failure;
	failure = pthread_attr_setstacksize(&attributes, size);
	if (!failure) failure = pthread_create(&thread, &attributes, enter, (void *)work);
	pthread_attr_destroy(&attributes);
	return failure ? failure : pthread_join(thread, NULL);
}
*/
import "C"

import "runtime/cgo"

// onStack runs work on a thread of its own, so that the C code it calls has a stack of the given
// size whatever ulimit -s says. Only the pages that are used take memory, and they are given back
// afterwards. It reports false if no such thread could be made.
func onStack(size int, work func()) bool {
	const page = 1 << 16
	done := make(chan struct{}) // orders work's writes before the return in Go's memory model
	handle := cgo.NewHandle(func() {
		work()
		close(done)
	})
	defer handle.Delete()
	if C.run_on_stack(C.size_t((size+page-1)/page*page), C.uintptr_t(handle)) != 0 {
		return false
	}
	<-done
	return true
}

//export selectgateRunOnStack
func selectgateRunOnStack(handle C.uintptr_t) {
	if work, ok := cgo.Handle(handle).Value().(func()); ok {
		work()
	}
}
