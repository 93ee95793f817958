fn main() {
    println!("{}", forty_two::VALUE);
}
