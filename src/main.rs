use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY_MS: libmimalloc_sys::mi_option_t = 15;

fn main() -> ExitCode {
    // By default, freed memory is kept for a second, which nearly doubles the peak under load.
    // SAFETY: options may be set while there is only one thread.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY_MS, 10) };
    tollbook::cli::main()
}
