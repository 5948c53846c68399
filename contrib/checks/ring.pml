/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One direction of a link of prov/ibx/src/link/shm, for the model checker Spin. `models` runs it.
 *
 * The sender puts three packets through two slots. The receiver polls, watches, stops watching,
 * sleeps and closes at any time. No packet may be read half written or overwritten, none may be left
 * while the receiver sleeps, and each that was reported sent has to be taken.
 *
 * Memory is as weak as aarch64's. A store waits in a buffer, and reaches memory at any later time, in
 * any order but that of one address. A load may be made before earlier loads, or after later stores.
 * Only a release, an acquire or a fence rules that out.
 *
 * Each FAULT takes one precaution away, to show that it is needed and that the model can tell.
 */
#define PACKETS 3
#define NOTHING 9

#define OPEN 0
#define CLOSED 1
#define WATCHED 2

/* The words of shared memory: first the sender's, and then the receiver's. */
#define DATA(packet) ((packet) % 2)
#define TURN(packet) (2 + (packet) % 2)
#define STATE 4
#define ACK 5
#define ASLEEP 6
#define WORDS 7

byte memory[WORDS], buffered[WORDS] = NOTHING;
bool rung, has_byte, is_sleeping, has_closed, sender_is_done;
byte reported, taken;

inline drain(word) {
	if
	:: buffered[word] != NOTHING -> memory[word] = buffered[word]; buffered[word] = NOTHING
	:: else
	fi
}

inline store(word, value) {
	d_step { drain(word); buffered[word] = value }
}

/* A fence, and also what comes before a store that releases. */
inline drain_sender() {
	d_step { drain(0); drain(1); drain(2); drain(3) }
}

inline drain_receiver() {
	d_step { drain(STATE); drain(ACK); drain(ASLEEP) }
}

active proctype caches() {
end:	do
	:: d_step { buffered[0] != NOTHING -> drain(0) }
	:: d_step { buffered[1] != NOTHING -> drain(1) }
	:: d_step { buffered[2] != NOTHING -> drain(2) }
	:: d_step { buffered[3] != NOTHING -> drain(3) }
	:: d_step { buffered[STATE] != NOTHING -> drain(STATE) }
	:: d_step { buffered[ACK] != NOTHING -> drain(ACK) }
	:: d_step { buffered[ASLEEP] != NOTHING -> drain(ASLEEP) }
	od
}

/* ibx_shm_publish(), and then announce(). */
active proctype sender() {
	byte sent, state;

	do
	:: sent < PACKETS && sent - memory[ACK] < 2 ->
		store(DATA(sent), sent + 1);
#ifndef FAULT_NO_RELEASE
		drain_sender();
#endif
		store(TURN(sent), sent + 1);
		sent++;
#ifndef FAULT_NO_SENDERS_FENCE
		drain_sender();
#endif
		state = memory[STATE];
		if
		:: state == CLOSED -> break
		:: state == WATCHED
		:: state == OPEN ->
			drain_sender();
			rung = true;
			if
			:: memory[ASLEEP] -> has_byte = true
			:: else
			fi
		fi;
		reported = sent
	:: true -> break
	od;
	drain_sender();
	sender_is_done = true
}

/* ibx_shm_take_batch(). */
inline take_all() {
	do
	:: early = memory[DATA(taken)];
		if
		:: memory[TURN(taken)] != taken + 1 -> break
		:: else
		fi;
#ifdef FAULT_NO_ACQUIRE
		assert(early == taken + 1);
#endif
#ifdef FAULT_EARLY_ACK
		store(ACK, taken + 1);
#endif
		assert(memory[DATA(taken)] == taken + 1);
		taken++;
		drain_receiver();
		store(ACK, taken)
	od;
	early = 0
}

/* ibx_shm_consume(). */
inline poll() {
	if
	:: watches -> take_all()
	:: else
	fi;
	if
	:: rung -> rung = false; take_all()
	:: else
	fi
}

/* ibx_watch_stop(). */
inline stop_watching() {
	if
	:: watches ->
		watches = false;
		store(STATE, OPEN);
#ifndef FAULT_NO_WATCHERS_FENCE
		drain_receiver();
#endif
#ifndef FAULT_NO_SECOND_LOOK
		if
		:: memory[TURN(taken)] == taken + 1 -> rung = true
		:: else
		fi
#endif
	:: else
	fi
}

active proctype receiver() {
	bool watches, is_armed;
	byte early;

	do
	:: true -> poll()
	:: !watches && !is_armed -> watches = true; store(STATE, WATCHED)
	:: true -> stop_watching()
	/* ibx_bell_arm(), the poll after it, and the sleep. */
	:: true -> stop_watching();
		is_armed = true;
		store(ASLEEP, true);
#ifndef FAULT_NO_SLEEPERS_FENCE
		drain_receiver();
#endif
		poll();
		is_sleeping = true;
end:		atomic { has_byte -> has_byte = false; is_sleeping = false; is_armed = false };
		store(ASLEEP, false)
	/* take_last_packets(). */
	:: true -> stop_watching();
		store(STATE, CLOSED);
#ifndef FAULT_NO_CLOSERS_FENCE
		drain_receiver();
#endif
		take_all();
		break
	od;
	has_closed = true
}

active proctype judge() {
end:	atomic {
		sender_is_done && (has_closed || (is_sleeping && !has_byte)) -> assert(taken >= reported)
	}
}
