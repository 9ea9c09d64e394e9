//! The sums on pages, for each size that a kernel may have.

use leakline_runtime::page::PageSize;

const KIB: usize = 1 << 10;
const SIZES: [PageSize; 3] = [PageSize::of(4 * KIB), PageSize::of(16 * KIB), PageSize::of(64 * KIB)];

#[test]
fn the_size_here_is_the_one_that_the_kernel_maps_with() {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let size = maps.lines().find_map(|line| line.strip_prefix("KernelPageSize:")).unwrap();
    assert_eq!(size.trim(), format!("{} kB", PageSize::here().bytes() / KIB));
}

#[test]
fn a_block_gives_up_only_the_pages_that_it_shares_with_no_neighbour() {
    let block = 60 * KIB + 64..124 * KIB + 64;
    assert_eq!(
        SIZES.map(|size| size.within(block.clone())),
        [Some(64 * KIB..124 * KIB), Some(64 * KIB..112 * KIB), None]
    );
    for size in SIZES {
        assert_eq!(size.within(64 * KIB..128 * KIB), Some(64 * KIB..128 * KIB));
        assert_eq!(size.within(16..32), None);
    }
}

#[test]
fn code_that_crosses_an_edge_needs_both_pages() {
    let code = 80 * KIB - 4..80 * KIB + 4;
    assert_eq!(
        SIZES.map(|size| size.around(code.clone())),
        [76 * KIB..84 * KIB, 64 * KIB..96 * KIB, 64 * KIB..128 * KIB]
    );
    for size in SIZES {
        assert_eq!(size.around(64 * KIB..128 * KIB), 64 * KIB..128 * KIB);
    }
}

#[test]
fn huge_pages_grow_with_the_square_of_the_size() {
    assert_eq!(SIZES.map(|size| size.huge_bytes() >> 20), [2, 32, 512]);
}
