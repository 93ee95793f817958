use proc_macro::TokenStream;
use sha2::{Digest, Sha256};

/// On a PC, sha2 needs a crate that it does not need on ARMv7.
#[proc_macro]
pub fn digest(_: TokenStream) -> TokenStream {
    format!("\"{:x}\"", Sha256::digest(b"a")).parse().unwrap()
}
