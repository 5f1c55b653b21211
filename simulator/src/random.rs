//! Seeded randomness, in the shapes that Azure uses.

use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// A generator that depends on `seed` and `subject` alone, so that using it disturbs no other.
    pub fn derived(seed: u64, subject: &[&[u8]]) -> Self {
        // FNV-1a, because the standard library's hash may change between releases.
        let bytes = subject.iter().flat_map(|part| part.iter().chain(&[0xff]));
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
            (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
        });
        Self::new(fastrand::Rng::with_seed(seed).u64(..) ^ fastrand::Rng::with_seed(hash).u64(..))
    }

    /// A number from -1 to 1.
    pub fn signed(&mut self) -> f64 {
        2.0 * self.0.f64() - 1.0
    }

    pub fn uuid(&mut self) -> String {
        uuid::Builder::from_random_bytes(self.0.u128(..).to_be_bytes()).into_uuid().to_string()
    }

    pub fn hex(&mut self, length: usize) -> String {
        (0..length).map(|_| self.0.digit(16)).collect()
    }

    pub fn alphanumeric(&mut self, length: usize) -> String {
        (0..length).map(|_| self.0.alphanumeric()).collect()
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.0.u32(..n) == 0
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.0.shuffle(items);
    }

    /// `duration`, give or take the fraction `spread`.
    pub fn around(&mut self, duration: Duration, spread: f64) -> Duration {
        let factor = 1.0 + spread * self.signed();
        Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(duration)
    }
}
