use proc_macro::TokenStream;

#[proc_macro]
pub fn facts(_: TokenStream) -> TokenStream {
    words::FACTS.parse().unwrap()
}
