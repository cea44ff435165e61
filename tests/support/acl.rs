//! The ACL rules of `docs/deployments.md`.

const PAGE: &str = include_str!("../../docs/deployments.md");

/// The command that creates `user`, with what the page adds for each of `uses`.
pub fn acl_rule(user: &str, uses: &[&str]) -> Vec<&'static str> {
    acl_rule_in(PAGE, user, uses)
}

/// Like [`acl_rule`], from any version of the page.
pub fn acl_rule_in<'a>(page: &'a str, user: &str, uses: &[&str]) -> Vec<&'a str> {
    let start = page.find(&format!("ACL SETUSER {user} ")).unwrap();
    let (command, _) = page[start..].split_once("```").unwrap();
    let addition = |what: &&str| {
        let (_, rest) = page.split_once(&format!("\n{what}:")).unwrap();
        rest.lines().next().unwrap()
    };
    let parts = [command].into_iter().chain(uses.iter().map(addition));
    parts.flat_map(str::split_whitespace).collect()
}
