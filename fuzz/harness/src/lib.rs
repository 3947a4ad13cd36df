//! A fuzz target is one body, with two drivers: libFuzzer (`fuzz/run`), and a seeded test.
//!
//! Linking this crate installs an allocator that counts, so only tests and the fuzzer may.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub struct Target {
    pub name: &'static str,
    /// Valid inputs, for both drivers to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Takes any bytes, panics at a fault, and returns whether the parser accepted them.
    pub check: fn(&[u8]) -> bool,
}

impl Target {
    /// Checks the samples, `rounds` damaged copies of them, and some noise.
    pub fn run_seeded(&self, rounds: usize) {
        let (samples, mut rng) = ((self.samples)(), StdRng::seed_from_u64(1));
        for sample in &samples {
            assert!(self.check_aloud(sample), "a sample is refused: {}", sample.escape_ascii());
        }
        let mut accepted = 0;
        for round in 0..rounds {
            let mut input = samples[round % samples.len()].clone();
            for _ in 0..rng.random_range(1..=3) {
                damage(&mut input, samples.choose(&mut rng).expect("there are samples"), &mut rng);
            }
            accepted += usize::from(self.check_aloud(&input));
        }
        for size in 0..rounds / 20 {
            self.check_aloud(&Vec::from_iter((0..size % 200).map(|_| rng.random())));
        }
        // Or a checksum has begun to keep the damage from the parser behind it.
        assert!((rounds / 100..rounds).contains(&accepted), "{accepted} of {rounds} were accepted");
    }

    fn check_aloud(&self, input: &[u8]) -> bool {
        std::panic::catch_unwind(|| (self.check)(input))
            .unwrap_or_else(|_| panic!("{} fails on b\"{}\"", self.name, input.escape_ascii()))
    }
}

fn damage(input: &mut Vec<u8>, other: &[u8], rng: &mut StdRng) {
    const EDGES: [&[u8]; 7] = [
        &[0],
        &[1],
        &[0x80],
        &[0xff],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff; 8],
        &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1],
    ];
    let at = rng.random_range(0..=input.len());
    let (edge, noise) = (EDGES[rng.random_range(0..EDGES.len())], [rng.random()]);
    let borrowed = &other[rng.random_range(0..=other.len())..];
    let (removed, added): (usize, &[u8]) = match rng.random_range(0..10) {
        0 => (input.len(), &[]),
        1 => (rng.random_range(1..8), &[]),
        2 => (0, &borrowed[..borrowed.len().min(rng.random_range(1..40))]),
        3 => (1, edge),
        4..=6 => (edge.len(), edge),
        _ => (1, &noise),
    };
    input.splice(at..input.len().min(at + removed), added.iter().copied());
}

/// Panics if `work` ever holds more than `limit_bytes` of Rust's heap. What C allocates is not seen.
pub fn within_memory<T>(limit_bytes: usize, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let peak_bytes = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(peak_bytes <= limit_bytes as u64, "it took {peak_bytes} bytes, of {limit_bytes}");
    outcome.expect("the work has run")
}

/// Packs several byte strings into one input. A mark, unlike a length, survives an insertion.
pub fn join_parts(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    Vec::from_iter(parts.iter().map(AsRef::as_ref)).join(PART_MARK)
}

/// There is at least one, and at most `MAX_PARTS`.
pub fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while parts.len() + 1 < MAX_PARTS
        && let Some(end) = input.windows(PART_MARK.len()).position(|bytes| bytes == PART_MARK)
    {
        parts.push(&input[..end]);
        input = &input[end + PART_MARK.len()..];
    }
    parts.push(input);
    parts
}

const PART_MARK: &[u8] = b"<||>";
const MAX_PARTS: usize = 32;
