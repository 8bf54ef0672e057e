//! Stands in for NVIDIA's library, with the few calls that `collect` makes. The test builds it with `rustc`.
//!
//! GPU 0 is 75% busy with the process in `FAKE_GPU_PID`, GPU 1 is free, and GPU 2 has fallen off the bus.

#![allow(non_snake_case)]

use std::ffi::c_char;

const SUCCESS: u32 = 0;
const INSUFFICIENT_SIZE: u32 = 7;
const GPU_IS_LOST: u32 = 15;

/// A handle is the card's index plus one.
type Handle = usize;

fn give<T>(target: &mut T, value: T) -> u32 {
    *target = value;
    SUCCESS
}

fn give_text(target: *mut c_char, text: &str) -> u32 {
    let bytes = [text.as_bytes(), &[0]].concat();
    // SAFETY: NVML's callers pass at least 64 bytes, and these texts are shorter.
    unsafe { target.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
    SUCCESS
}

macro_rules! calls {
    ($($name:ident($($parameter:ident: $kind:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $kind),*) -> u32 $body
    )*};
}

calls! {
    nvmlInit_v2() { SUCCESS }
    nvmlInitWithFlags(_flags: u32) { SUCCESS }
    nvmlShutdown() { SUCCESS }
    nvmlDeviceGetCount_v2(count: &mut u32) { give(count, 3) }
    nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut Handle) {
        if index == 2 { GPU_IS_LOST } else { give(handle, index as Handle + 1) }
    }
    nvmlDeviceGetUUID(card: Handle, text: *mut c_char, _room: u32) { give_text(text, &format!("GPU-fake-{card}")) }
    nvmlDeviceGetName(_card: Handle, text: *mut c_char, _room: u32) { give_text(text, "NVIDIA L4") }
    nvmlDeviceGetUtilizationRates(card: Handle, rates: &mut [u32; 2]) {
        give(rates, if card == 1 { [75, 30] } else { [0, 0] })
    }
    nvmlDeviceGetPowerUsage(_card: Handle, milliwatts: &mut u32) { give(milliwatts, 20_000) }
    nvmlDeviceGetComputeRunningProcesses_v3(card: Handle, count: &mut u32, first_pid: Option<&mut u32>) {
        *count = u32::from(card == 1);
        match first_pid {
            Some(pid) => give(pid, std::env::var("FAKE_GPU_PID").map_or(0, |pid| pid.parse().unwrap_or(0))),
            None if card == 1 => INSUFFICIENT_SIZE,
            None => SUCCESS,
        }
    }
}
