//! Every target in one program, which `fuzz/run` builds. `FUZZ_TARGET` names the one to run, and its
//! samples are first written to the directory `FUZZ_CORPUS`, if that is set.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use chiplog_fuzz_harness::Target;

const TARGETS: [Target; 7] = [
    chiplog_core::batch::fuzz::BATCHES,
    chiplog_net::kafka::fuzz::SHAPE,
    chiplog_core::settings::fuzz::SETTINGS,
    chiplog_net::fuzz::FRAMES,
    chiplog_storage::fuzz::INDEXES,
    chiplog_storage::fuzz::JOURNAL,
    chiplog_storage::fuzz::MANIFEST,
];

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.into_iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn seed_corpus() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, sample) in (CHOSEN.samples)().iter().enumerate() {
        let path = Path::new(&corpus).join(format!("sample-{number}"));
        fs::write(&path, sample).unwrap_or_else(|error| panic!("cannot write {path:?}: {error}"));
    }
}

libfuzzer_sys::fuzz_target!(init: seed_corpus(), |input: &[u8]| {
    (CHOSEN.check)(input);
});
