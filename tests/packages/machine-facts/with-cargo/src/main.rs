fn main() {
    println!("{}", macros::facts!());
}
