//! Puts extreme numbers where an input has ordinary ones, which changing single bytes seldom does.

const EXTREMES: [&str; 22] = [
    "",
    "0",
    "1",
    "-1",
    "0.0",
    "1e-300",
    "1e300",
    "nan",
    "inf",
    "255",
    "256",
    "1025",
    "9999",
    "65536",
    "1000000",
    "2147483647",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "1969",
    "2199",
];

/// With one to three numbers replaced.
pub fn with_extremes(bytes: &[u8], seed: u64) -> Vec<u8> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let is_figure = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let mut parts: Vec<&[u8]> = bytes.chunk_by(|a, b| is_figure(a) == is_figure(b)).collect();
    let numbers: Vec<usize> = (0..parts.len()).filter(|&part| parts[part][0].is_ascii_digit()).collect();
    for _ in 0..dice.usize(1..=3) {
        if let Some(&part) = dice.choice(&numbers) {
            parts[part] = EXTREMES[dice.usize(..EXTREMES.len())].as_bytes();
        }
    }
    parts.concat()
}
