pub const FACTS: &str = r#"env!("FACTS")"#;
