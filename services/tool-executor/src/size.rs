//! How much memory and disk the executor has.

use std::fs;

/// Reads a size as Kubernetes writes it, such as `512Mi` or `2G`.
pub fn parse(text: &str) -> Result<u64, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit: u64 = match &text[number.len()..] {
        "" => 1,
        "k" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        "T" => 1_000_000_000_000,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        "Ti" => 1 << 40,
        _ => 0,
    };
    let bytes = number.parse::<f64>().map_or(0, |number| (number * unit as f64) as u64);
    if bytes == 0 { Err("expected a size such as 512Mi or 2Gi") } else { Ok(bytes) }
}

/// The container's limit on memory or, without one, the machine's memory.
pub fn memory() -> u64 {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = limits.into_iter().filter_map(|path| read(path).trim().parse().ok());
    // The first line is `MemTotal:`, in KiB.
    let machine =
        read("/proc/meminfo").split_whitespace().nth(1).and_then(|it| it.parse::<u64>().ok());
    limits.chain(machine.map(|kib| kib << 10)).min().unwrap_or(u64::MAX)
}
