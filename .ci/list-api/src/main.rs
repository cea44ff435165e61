//! Prints the public items in a crate's rustdoc JSON, one a line.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: list-api FILE")?;
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()?;
    // These follow from private fields and say nothing that users can rely on.
    let incidental = ["::Freeze ", "::UnsafeUnpin ", "::StructuralPartialEq "];
    for item in api.items().map(ToString::to_string) {
        if !incidental.iter().any(|name| item.contains(name)) && !item.starts_with("impl !") {
            // So does the shape of a struct that has no public field.
            let without_fields = item
                .trim_end_matches([')', '_', ',', ' '])
                .strip_suffix('(');
            let bare_struct = without_fields.filter(|_| item.starts_with("pub struct "));
            println!("{}", bare_struct.unwrap_or(&item));
        }
    }
    Ok(())
}
