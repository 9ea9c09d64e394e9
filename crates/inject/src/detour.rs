//! Plans the detour, and decides whether a stopped thread may take it.
//!
//! The detour calls `pthread_create`, so the thread must hold no lock of the allocator's, the loader's or the thread
//! library's. It holds none while it runs other code than theirs, or while it sleeps for anything but a lock.

use std::io;

use crate::Error;
use crate::arch::{self, Asleep, State};
use crate::elf::Object;
use crate::errand::Functions;
use crate::futex::waits_for_condition;
use crate::image::{Image, Mapping};
use crate::tracee::Stopped;

/// Before release 2.34, glibc's functions were spread over these.
const GLIBC: [&str; 6] = ["libc.so", "libc-2.", "libpthread.so", "libpthread-2.", "libdl.so", "libdl-2."];
/// Other code that runs under those locks: the loader, the unwinder and the probe's hooks.
const UNDER_LOCKS: [&str; 4] = ["ld-linux", "ld-2.", "libgcc_s", "_probe.abi3"];
const LOCK_WAIT: u64 = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as u64;
/// For the detour's frame, and for the calls that it makes.
const LEAST_STACK: u64 = 64 << 10;

pub(crate) struct Detour<'a> {
    image: &'a Image,
    functions: Functions,
    /// Where its code goes.
    address: u64,
}

fn is_among(mapping: &Mapping, starts: &[&str]) -> bool {
    starts.iter().any(|start| mapping.file_name().starts_with(start))
}

impl<'a> Detour<'a> {
    pub(crate) fn plan(image: &'a Image) -> Result<Self, Error> {
        let objects = |wanted: fn(&Mapping) -> bool| {
            image.mappings.iter().filter(move |it| wanted(it)).filter_map(|it| Object::of(image, it))
        };
        // The interpreter is the program, which is mapped lowest, unless it is a library of its own.
        let candidates = objects(|_| true).take(1).chain(objects(|it| it.file_name().starts_with("libpython")));
        let python = candidates.into_iter().find(|it| it.find("Py_IsInitialized").is_some()).ok_or(Error::NotPython)?;
        let glibc: Vec<Object<'_>> = objects(|it| is_among(it, &GLIBC)).collect();
        let in_glibc = |name: &str| glibc.iter().find_map(|it| it.find(name));
        let obstacle = match () {
            () if python.find("PyGC_Enable").is_none() => Some("leakline needs CPython 3.10 or newer"),
            () if python.find("_Py_DecRefShared").is_some() => Some("leakline does not support free-threaded Python"),
            () if in_glibc("gnu_get_libc_version").is_none() => Some("it does not use glibc, which leakline needs"),
            () => arch::obstacle(image.pid),
        };
        obstacle.map_or(Ok(()), |it| Err(Error::Unsupported(it)))?;
        let functions = Functions::find(|name| in_glibc(name).or_else(|| python.find(name)))
            .ok_or(Error::Unsupported("its Python lacks a function that leakline calls"))?;
        let length = size_of_val(arch::code().as_slice()) as u64;
        // These are never unloaded.
        let lasting = objects(|it| is_among(it, &["libm.so", "libm-2.", "ld-", "libgcc_s", "libstdc++", "libz."]));
        let mut spaces = glibc.into_iter().chain([python]).chain(lasting).filter_map(|it| it.spare_code());
        let space = spaces.find(|it| it.end - it.start >= length);
        let space = space.ok_or(Error::Unsupported("none of its libraries has room for leakline's code"))?;
        Ok(Self { image, functions, address: space.end - length })
    }

    /// Says whether the thread was in a fit place, and so has been sent.
    pub(crate) fn send(&self, thread: &Stopped, code: &str) -> io::Result<bool> {
        let Some(state) = State::read(thread, self.image)? else { return Ok(false) };
        let departure = state.depart(&self.functions, self.address, code);
        if !self.holds_no_lock(state.instruction(), state.asleep())
            || !self.has_room(state.stack(), departure.frame_address)
        {
            return Ok(false);
        }
        // Neither of these writes is to anything that the process uses.
        if thread.write(departure.frame_address, &departure.frame).is_err() {
            return Ok(false);
        }
        thread.write(self.address, &arch::code())?;
        departure.set_off(thread).map(|()| true)
    }

    fn holds_no_lock(&self, instruction: u64, asleep: Option<Asleep>) -> bool {
        let Some((_, code)) = self.image.around(instruction) else { return false };
        match asleep {
            Some(Asleep { call: libc::SYS_futex, second_argument }) if !waits_for_condition(second_argument) => false,
            // That is how a wait for a lock goes on after an earlier stop, if it has a time limit.
            Some(Asleep { call: libc::SYS_restart_syscall, second_argument: LOCK_WAIT }) => false,
            Some(_) => is_among(code, &GLIBC),
            // An allocator may ask for the time.
            None if code.name == "[vdso]" || is_among(code, &GLIBC) || is_among(code, &UNDER_LOCKS) => false,
            None => Object::of(self.image, code).is_none_or(|object| object.find("malloc").is_none()),
        }
    }

    /// A coroutine's stack may be any small part of a mapping, so only one that ends in a guard is trusted.
    fn has_room(&self, stack: u64, lowest: u64) -> bool {
        self.image.around(stack).is_some_and(|(before, mapping)| {
            let start = mapping.addresses.start;
            let is_guarded = before.is_some_and(|it| !it.is_readable && it.addresses.end == start);
            // The main thread's stack grows as it is written.
            mapping.name == "[stack]" || (is_guarded && lowest >= start + LEAST_STACK)
        })
    }
}
