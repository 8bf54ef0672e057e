//! `scripts/fuzz.sh` builds and runs this.

#![no_main]

use std::sync::LazyLock;

use gputhrift_fuzzing::{TARGETS, Target, with_extremes};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.into_iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::path::PathBuf::from(std::env::var_os("FUZZ_CORPUS").expect("FUZZ_CORPUS names a folder"));
        for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
            std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written to");
        }
        // The fuzzer's own hook would end the run on a library's panic, which the table reader turns into an error.
        let abort = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !gputhrift_sources::table::is_catching_panics() {
                abort(panic);
            }
        }));
    },
    |bytes: &[u8]| {
        (TARGET.accepts)(bytes);
    }
);

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    match seed
        .is_multiple_of(2)
        .then(|| with_extremes(&bytes[..size], seed.into()))
        .filter(|changed| changed.len() <= most)
    {
        Some(changed) => {
            bytes[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(bytes, size, most),
    }
});
