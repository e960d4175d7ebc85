//! Finds and checks the chain from a server's certificate to a trusted root.

use std::time::Duration;

use super::{
    certificate::{Certificate, Refusal},
    encoding::is_same_name,
    names,
    revocation::{self, RevocationList},
};

/// The most certificates in a chain.
const MAX_CHAIN_LENGTH: usize = 16;
/// The most issuers that are tried, which bounds the work that a server can cause.
const MAX_ISSUERS_TRIED: usize = 100;

/// A search for a chain that passes all checks.
pub(super) struct ChainSearch<'a> {
    /// The certificates of the root file, or of the system.
    pub trusted: &'a [Certificate<'a>],
    /// The certificates that the server has sent after its own.
    pub intermediates: &'a [Certificate<'a>],
    /// The lists of revoked certificates, if revocation is checked.
    pub revocation_lists: Option<&'a [RevocationList<'a>]>,
    /// The time since 1970.
    pub now: Duration,
}

impl<'a> ChainSearch<'a> {
    pub fn verify(&self, server: &'a Certificate<'a>) -> Result<(), Refusal> {
        server.check_as_server()?;
        self.complete(&[], server, &mut 0)
    }

    /// Completes a chain that goes on from `below` with `last`. As in OpenSSL, a chain ends only at
    /// a trusted certificate that is self-signed, whose own signature does not matter.
    fn complete(
        &self,
        below: &[&'a Certificate<'a>],
        last: &'a Certificate<'a>,
        tried: &mut usize,
    ) -> Result<(), Refusal> {
        last.check(self.now)?;
        let chain = [below, &[last]].concat();
        if last.is_self_signed() {
            if !self.trusted.iter().any(|root| root.signed.body == last.signed.body) {
                return Err(last.refusal("is self-signed, and is not among the trusted roots"));
            }
            check_name_constraints(&chain)?;
            return self.check_revocation(&chain);
        }

        let mut first_refusal = None;
        let known = self.trusted.iter().chain(self.intermediates);
        // Two authorities that have signed each other would otherwise use up all tries.
        let is_new =
            |issuer: &Certificate<'_>| chain.iter().all(|it| it.signed.body != issuer.signed.body);
        for issuer in known.filter(|issuer| last.names_issuer(issuer) && is_new(issuer)) {
            *tried += 1;
            if *tried > MAX_ISSUERS_TRIED || chain.len() == MAX_CHAIN_LENGTH {
                break;
            }
            match check_link(&chain, last, issuer)
                .and_then(|()| self.complete(&chain, issuer, tried))
            {
                Ok(()) => return Ok(()),
                Err(refusal) => _ = first_refusal.get_or_insert(refusal),
            }
        }
        Err(first_refusal
            .unwrap_or_else(|| last.refusal("has an issuer that is not among the trusted roots")))
    }

    fn check_revocation(&self, chain: &[&Certificate<'_>]) -> Result<(), Refusal> {
        let Some(lists) = self.revocation_lists else { return Ok(()) };
        for (index, certificate) in chain.iter().enumerate() {
            let issuer = chain.get(index + 1).unwrap_or(certificate);
            revocation::check(lists, certificate, issuer, self.now)?;
        }
        Ok(())
    }
}

/// Checks that `issuer` has signed `last`, which ends `chain`, and that it was allowed to.
fn check_link(
    chain: &[&Certificate<'_>],
    last: &Certificate<'_>,
    issuer: &Certificate<'_>,
) -> Result<(), Refusal> {
    if !last.signed.is_signed_with(issuer.key) {
        let refusal = last.refusal("has a signature that is wrong, too weak or of an unknown kind");
        return Err(Refusal { is_unsupported: !last.signed.has_known_algorithm(), ..refusal });
    }
    issuer.check_as_authority(chain.iter().skip(1).filter(|it| !is_renewal(it)).count())
}

/// Checks each certificate's names against the constraints of all authorities above it. Every name
/// is compared with every constraint, so this is done only for a chain that ends at a trusted root.
fn check_name_constraints(chain: &[&Certificate<'_>]) -> Result<(), Refusal> {
    for (level, authority) in chain.iter().enumerate() {
        let Some(constraints) = &authority.name_constraints else { continue };
        for (index, certificate) in chain[..level].iter().enumerate() {
            let is_exempt = index > 0 && is_renewal(certificate);
            if !is_exempt && !names::is_within(certificate, constraints, index == 0) {
                return Err(certificate.refusal("has a name that its authority may not certify"));
            }
        }
    }
    Ok(())
}

/// Whether an authority has issued this to itself, to renew its key. That is no further level.
fn is_renewal(certificate: &Certificate<'_>) -> bool {
    is_same_name(&certificate.fields.subject, &certificate.fields.issuer)
}
