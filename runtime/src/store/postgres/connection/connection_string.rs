//! Splits a connection string, in either of libpq's two forms, into its parameters and its
//! password.
//!
//! The parser of tokio-postgres cannot do this. It refuses the parameters for certificates, does
//! not tell a default from a value that was given, and quotes parts of a mistyped password in its
//! errors.

use percent_encoding::percent_decode_str;

use super::{
    error::ParameterError,
    parameters::{self, Parameters},
};

/// The keywords whose values are secrets.
const PASSWORD_KEYWORDS: [&str; 2] = ["password", "sslpassword"];

/// A parsed connection string.
#[derive(Default)]
pub(super) struct ConnectionString {
    pub parameters: Parameters,
    pub password: Option<Vec<u8>>,
    /// The password of the client's key. It is kept only to be masked.
    pub key_password: Option<Vec<u8>>,
    /// The string as it was written, with its passwords removed.
    pub without_password: String,
}

impl ConnectionString {
    /// Parses a URL, or a list of `keyword=value` pairs.
    pub fn parse(text: &str) -> Result<Self, ParameterError> {
        let mut string = Self::default();
        let before_value = text.split('=').next().unwrap_or_default();
        match text.split_once("://") {
            Some((scheme @ ("postgres" | "postgresql"), rest)) => string.parse_url(scheme, rest)?,
            _ if before_value.contains(':') => return Err(ParameterError::WrongScheme),
            _ => string.parse_keywords(text)?,
        }
        Ok(string)
    }

    /// Parses what follows a URL's scheme:
    /// `[user[:password]@][host[:port][,…]][/database][?keyword=value[&…]]`.
    fn parse_url(&mut self, scheme: &str, rest: &str) -> Result<(), ParameterError> {
        let (login, rest) = split_login(rest)?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (addresses, database) = location.split_once('/').unwrap_or((location, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) =
            addresses.split(',').map(split_address).collect::<Result<_, _>>()?;
        let (hosts, ports) = (hosts.join(","), ports.join(","));

        let parts = [
            ("user", user),
            ("password", password),
            ("host", hosts.as_str()),
            ("port", ports.as_str()),
            ("dbname", database),
        ];
        for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            self.set(name, percent_decode_str(value).collect())?;
        }
        let query = self.parse_query(query)?;

        let at = if user.is_empty() { "" } else { "@" };
        let question_mark = if query.is_empty() { "" } else { "?" };
        self.without_password = format!("{scheme}://{user}{at}{location}{question_mark}{query}");
        Ok(())
    }

    /// Parses a URL's query, and returns the query without any password.
    fn parse_query(&mut self, query: &str) -> Result<String, ParameterError> {
        let mut public_pairs = Vec::new();
        let mut is_after_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(ParameterError::NotAPair)?;
            let name = percent_decode_str(name).decode_utf8_lossy();
            if is_after_password {
                check_keyword_after_password(&name)?;
            }

            match (&*name, value) {
                // libpq accepts this spelling of JDBC's.
                ("ssl", "true") => self.set("sslmode", "require".into())?,
                _ => self.set(&name, percent_decode_str(value).collect())?,
            }
            is_after_password = PASSWORD_KEYWORDS.contains(&&*name);
            if !is_after_password {
                public_pairs.push(pair);
            }
        }
        Ok(public_pairs.join("&"))
    }

    /// Parses `keyword=value` pairs, which have spaces between them and perhaps around each `=`.
    fn parse_keywords(&mut self, text: &str) -> Result<(), ParameterError> {
        let mut public_pairs = Vec::new();
        let mut is_after_password = false;
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let (name, after_name) = rest.split_once('=').unwrap_or((rest, ""));
            let name = name.trim_end();
            if is_after_password {
                check_keyword_after_password(name)?;
            }
            if !rest.contains('=') {
                return Err(ParameterError::NotAPair);
            }

            let (value, after_value) = split_value(after_name.trim_start())?;
            self.set(name, value.into())?;
            is_after_password = PASSWORD_KEYWORDS.contains(&name);
            if !is_after_password {
                public_pairs.push(&rest[..rest.len() - after_value.len()]);
            }
            rest = after_value.trim_start();
        }
        self.without_password = public_pairs.join(" ");
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: Vec<u8>) -> Result<(), ParameterError> {
        match name {
            "password" => self.password = Some(value),
            "sslpassword" => self.key_password = Some(value),
            // libpq still honours this predecessor of `sslmode`.
            "requiressl" => {
                let mode = if value.starts_with(b"1") { "require" } else { "prefer" };
                self.parameters.set("sslmode", mode.into());
            }
            _ => self.set_parameter(name, value)?,
        }
        Ok(())
    }

    fn set_parameter(&mut self, name: &str, value: Vec<u8>) -> Result<(), ParameterError> {
        let Some(keyword) = parameters::find_keyword(name) else {
            let is_word = name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
            return Err(if is_word {
                ParameterError::UnknownKeyword(name.into())
            } else {
                ParameterError::NotAPair
            });
        };
        let value = String::from_utf8(value).map_err(|_| ParameterError::ValueNotUtf8(keyword))?;
        if swallows_parameters(keyword, &value) {
            return Err(ParameterError::ParametersInValue(keyword));
        }
        self.parameters.set(keyword, value);
        Ok(())
    }
}

/// Splits what follows a URL's scheme into `user:password`, which may be empty, and the rest.
fn split_login(text: &str) -> Result<(&str, &str), ParameterError> {
    // A password may hold a `?`, and a parameter's value may hold a `@`.
    let starts_query = |index: &usize| {
        let mut words = text[index + 1..].splitn(2, '=');
        words.next().is_some_and(is_keyword) && words.next().is_some()
    };
    let query = text.match_indices('?').map(|(index, _)| index).find(starts_query);
    let Some(at) = text[..query.unwrap_or(text.len())].rfind('@') else { return Ok(("", text)) };

    // Otherwise a part of the password could be taken for the host, which errors quote.
    if text[..at].contains(['@', '/']) {
        return Err(ParameterError::UnescapedCharacter);
    }
    Ok((&text[..at], &text[at + 1..]))
}

fn is_keyword(name: &str) -> bool {
    PASSWORD_KEYWORDS.contains(&name)
        || matches!(name, "requiressl" | "ssl")
        || parameters::find_keyword(name).is_some()
}

/// Splits `host:port`. Either part may be empty.
fn split_address(address: &str) -> Result<(&str, &str), ParameterError> {
    // An IPv6 address is in brackets, and has colons of its own.
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port),
        _ => (address, ""),
    };
    if !port.is_empty() && port.parse::<u16>().is_err() {
        return Err(ParameterError::InvalidPort);
    }
    Ok((host.trim_start_matches('[').trim_end_matches(']'), port))
}

/// Whether a value has swallowed the parameters after it, as in `user= password=…` or with `;`
/// between the pairs. Errors quote such values, and so could reveal the password.
fn swallows_parameters(keyword: &str, value: &str) -> bool {
    let squeezed = value.to_lowercase().replace(' ', "");
    let is_name = matches!(keyword, "host" | "user");
    squeezed.contains("password=") || squeezed.contains("pwd=") || (is_name && value.contains(';'))
}

/// Checks the keyword that follows a password. An unknown one may be the rest of that password, so
/// the error must not quote it.
fn check_keyword_after_password(name: &str) -> Result<(), ParameterError> {
    if is_keyword(name) {
        return Ok(());
    }
    Err(ParameterError::UnknownKeywordAfterPassword)
}

/// Splits `text` into the value at its start and the rest. The value may be in single quotes, and a
/// backslash escapes the next character.
fn split_value(text: &str) -> Result<(String, &str), ParameterError> {
    let quoted = text.strip_prefix('\'');
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        let rest = characters.as_str();
        match characters.next() {
            Some('\\') => value.extend(characters.next()),
            Some('\'') if quoted.is_some() => return Ok((value, characters.as_str())),
            Some(c) if quoted.is_some() || !c.is_whitespace() => value.push(c),
            None if quoted.is_some() => return Err(ParameterError::UnclosedQuote),
            _ => return Ok((value, rest)),
        }
    }
}
