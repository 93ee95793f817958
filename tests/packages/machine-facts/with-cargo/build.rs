fn main() {
    let uname = std::process::Command::new("uname").arg("-m").output().unwrap();
    let machine = String::from_utf8(uname.stdout).unwrap();
    assert_eq!(std::env::var("HOST"), std::env::var("TARGET"));
    println!("cargo:rustc-env=FACTS=<{} {}>", words::POINTER_SIZE, machine.trim());
}
