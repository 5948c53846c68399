/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One lock of prov/ibx/src/core/lock.h, for the model checker Spin. `models` runs it.
 *
 * Two threads of the application and the background thread each take it for ever. A lock may be opened
 * at any take, which stands for every policy. With SERIALIZED the application's threads take turns.
 *
 * Memory is weak. A thread's stores wait in a buffer, and reach memory at any later time, in any order
 * but that of one address. Only a release, a fence, the mutex or membarrier forces them out.
 *
 * Each FAULT takes one precaution away, to show that it is needed and that the model can tell.
 */
#define THREADS 3
#define GUEST 2
#define SHUT 0
#define NOBODY 9
#define NOTHING 9

#ifdef SERIALIZED
#define HOLDER (me == GUEST -> GUEST : 0)
#define SEAT(holder) 0
#else
#define HOLDER me
#ifdef FAULT_ONE_SEAT
#define SEAT(holder) 1
#else
#define SEAT(holder) (holder + 1)
#endif
#endif

/* What open_to is for a holder. */
#define OPEN(holder) (holder + 1)

byte open_to = SHUT, holder = NOBODY;
bool seats[3], mutex, application;

/* The store to a seat that each thread's buffer holds: a seat of NOTHING is none. */
byte buffered_seat[THREADS] = NOTHING;
bool buffered_value[THREADS];

/* What the lock guards. A holder's change to it is buffered too, and must be out before the next. */
byte inside;
bool buffered_data[THREADS];

inline drain_seat(thread) {
	if
	:: buffered_seat[thread] != NOTHING ->
		seats[buffered_seat[thread]] = buffered_value[thread];
		buffered_seat[thread] = NOTHING;
		buffered_value[thread] = false
	:: else
	fi
}

inline drain(thread) {
	d_step { drain_seat(thread); buffered_data[thread] = false }
}

/* Two marks of a thread are for one seat, or the first is for seat 0, which then nobody reads. */
inline mark(seat, value) {
	d_step { drain_seat(me); buffered_seat[me] = seat; buffered_value[me] = value }
}

inline work() {
	d_step {
		inside++;
		assert(inside == 1);
		assert(!buffered_data[(me + 1) % THREADS] && !buffered_data[(me + 2) % THREADS])
	}
	d_step { buffered_data[me] = true; inside-- }
}

/* A delay of this store only makes another thread wait longer, so it is not buffered. */
inline leave() {
	d_step {
		drain_seat(me);
#ifndef FAULT_NO_RELEASE
		buffered_data[me] = false;
#endif
		seats[0] = false; seats[1] = false; seats[2] = false
	}
}

inline by_mutex() {
	atomic { !mutex -> mutex = true; drain(me) }
	if
	:: holder != HOLDER && open_to != SHUT ->
		open_to = SHUT;
#ifndef FAULT_NO_MEMBARRIER
		drain(0);
		drain(1);
#endif
		if
		:: !seats[SEAT(holder)]
		:: me == GUEST && seats[SEAT(holder)] -> open_to = OPEN(holder); goto unlock
		fi
	:: else
	fi;
	holder = HOLDER;
	if
	:: me != GUEST -> open_to = OPEN(holder)
	:: true
	fi;
	work();
unlock:
	d_step { drain(me); mutex = false }
}

active [THREADS] proctype thread() {
	byte me = _pid;

	do
	:: me == GUEST -> goto slowly
	:: me != GUEST ->
#ifdef SERIALIZED
		atomic { !application -> application = true }
#endif
		mark(0, true);
		if
		:: open_to != OPEN(HOLDER) -> mark(0, false); goto slowly
		:: else
		fi;
#ifndef SERIALIZED
		mark(SEAT(me), true);
#ifndef FAULT_NO_SECOND_LOOK
		if
		:: open_to != OPEN(me) -> mark(SEAT(me), false); goto slowly
		:: else
		fi;
#endif
#endif
		work();
		leave();
		goto done;
slowly:
		by_mutex();
done:
		if
#ifdef SERIALIZED
		:: me != GUEST -> d_step { drain(me); application = false }
		:: else
#else
		:: true
#endif
		fi
	od
}

active proctype memory() {
end:	do
	:: d_step { buffered_seat[0] != NOTHING -> drain_seat(0) }
	:: d_step { buffered_seat[1] != NOTHING -> drain_seat(1) }
	:: d_step { buffered_data[0] -> buffered_data[0] = false }
	:: d_step { buffered_data[1] -> buffered_data[1] = false }
	od
}
