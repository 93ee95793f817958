#[cfg(target_arch = "arm")]
compile_error!("Like cpufeatures, this crate does not compile for ARMv7.");
