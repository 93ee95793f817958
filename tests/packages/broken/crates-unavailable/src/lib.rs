#[no_mangle]
pub extern "C" fn answer() -> i32 {
    forty_two::VALUE
}
