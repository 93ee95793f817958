#[cfg(not(target_arch = "arm"))]
extern crate for_pc;

pub const FACTS: &str = r#"env!("FACTS")"#;
pub const POINTER_SIZE: usize = std::mem::size_of::<usize>();
