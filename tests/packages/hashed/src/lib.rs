use pyo3::prelude::*;
use sha2::{Digest, Sha256};

#[pyfunction]
fn agrees() -> bool {
    macros::digest!() == format!("{:x}", Sha256::digest(b"a"))
}

#[pymodule]
fn hashed(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(agrees, module)?)
}
