//! TLS: the server's certificate, the client's, and the fall-backs of `prefer` and `allow`.

use super::Site;

impl Site {
    async fn serve(&self, certificate: &str, settings: &str) {
        let key = if certificate.starts_with("rsa") { "rsa" } else { "server" };
        let files =
            format!("ssl_cert_file = '../{certificate}.crt'\nssl_key_file = '../{key}.key'");
        self.configure(&format!("{files}\n{settings}")).await;
    }
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn old_and_self_signed_certificates_serve_in_every_mode_and_version() {
    let site = Site::with_certificates();
    for (certificate, root) in [
        ("v1", "root"),
        ("self-signed", "self-signed"),
        ("self-signed-v1", "self-signed-v1"),
        ("rsa", "rsa"),
    ] {
        for version in ["TLSv1.2", "TLSv1.3"] {
            site.serve(certificate, &format!("ssl_max_protocol_version = '{version}'")).await;
            site.assert_as_psql(&format!(
                "tls | sslmode=prefer channel_binding=require
                tls | sslmode=verify-full host=DB.test hostaddr=127.0.0.1 sslrootcert={root}.crt
                no: not among the trusted | sslmode=require sslrootcert=stranger.crt"
            ));
        }
    }
    site.assert_as_psql(
        "plain | sslmode=disable
        plain | sslmode=allow
        tls | sslmode=require
        tls | sslmode=verify-ca sslrootcert=rsa.crt
        tls | sslmode=require ssl_max_protocol_version=TLSv1.2 sslsni=0
        no: not valid for the name | sslmode=verify-full sslrootcert=rsa.crt
        no: no version | ssl_min_protocol_version=TLSv1.3 ssl_max_protocol_version=TLSv1.2",
    );
    for certificate in ["rsa-pss", "sha512"] {
        site.serve(certificate, "ssl_max_protocol_version = 'TLSv1.2'").await;
        site.assert_as_psql(
            "tls | channel_binding=require
            no: TLS | sslmode=require ssl_min_protocol_version=TLSv1.3",
        );
    }
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn a_chain_must_lead_through_authorities_to_a_root() {
    let site = Site::with_certificates();
    for (certificate, root, verdict) in [
        ("middle-chain", "root", "tls"),
        ("middle-chain", "middle", "no: not among the trusted"),
        ("under-middle", "root", "no: not among the trusted"),
        ("under-middle", "bundle", "tls"),
        ("v1", "v1", "no: not among the trusted"),
        ("self-signed", "rsa", "no: not among the trusted"),
        ("forged", "root", "no: signature that is wrong"),
        ("no-ca-chain", "root", "no: no certificate authority"),
        ("no-ca-v1-chain", "root", "no: no certificate authority"),
        ("short-middle-chain", "short-root", "no: more authorities"),
        ("under-old-root", "old-root", "tls"),
        ("under-expired-root", "expired-root", "no: expired at"),
        ("expired", "root", "no: expired at"),
        ("for-clients", "root", "no: not meant for servers"),
        ("netscape-client", "root", "no: not meant for servers"),
        ("netscape-server", "root", "tls"),
        ("critical", "root", "no: critical extension"),
        ("inside", "narrow-root", "tls"),
        ("outside", "narrow-root", "no: may not certify"),
    ] {
        site.serve(certificate, "").await;
        site.assert_as_psql(&format!(
            "{verdict} | sslmode=verify-ca sslrootcert={root}.crt application_name={certificate}
            tls | sslmode=require application_name={certificate}"
        ));
    }

    site.serve("revoked", "").await;
    site.assert_as_psql(
        "tls | sslmode=verify-ca sslrootcert=root.crt
        no: is revoked | sslmode=verify-ca sslrootcert=root.crt sslcrl=root.crl
        no: is revoked | sslmode=verify-ca sslrootcert=root.crt | PGSSLCRL=v2.crl
        no: is revoked | sslmode=verify-ca sslrootcert=root.crt sslcrldir=lists
        no: no current | sslmode=verify-ca sslrootcert=root.crt sslcrl=forged.crl
        no: is revoked | sslmode=require | HOME=$FOLDER/trusting",
    );
    site.serve("v1", "").await;
    site.assert_as_psql(
        "tls | sslmode=verify-ca | HOME=$FOLDER/trusting
        tls | sslmode=verify-ca sslrootcert=root.crt sslcrl=v2.crl
        tls | sslmode=verify-ca sslrootcert=root.crt sslcrldir=lists
        no: no current | sslmode=verify-ca sslrootcert=root.crt sslcrl=stale.crl
        no: not among the trusted | sslmode=require | HOME=$FOLDER/distrusting
        plain | sslmode=prefer | HOME=$FOLDER/distrusting
        tls | sslmode=prefer sslrootcert=none.crt
        no: holds no certificate | sslmode=require sslrootcert=root.key
        no: root.crt | sslmode=verify-ca",
    );
    site.assert_own(
        "no: none.crt | sslmode=require sslrootcert=none.crt
        no: none.crl | sslmode=verify-ca sslrootcert=root.crt sslcrl=none.crl
        tls | sslmode=verify-full host=db.test hostaddr=127.0.0.1 | SSL_CERT_FILE=root.crt
        tls | sslrootcert=system host=db.test hostaddr=127.0.0.1 | SSL_CERT_FILE=root.crt
        no: not valid for the name | sslrootcert=system | SSL_CERT_FILE=root.crt
        no: not among the trusted | sslrootcert=system | HOME=$FOLDER/trusting",
    );
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn tls_is_not_dropped_where_psql_keeps_it() {
    let site = Site::with_certificates();
    site.write("empty.crl", 0o644, "");
    for (certificate, settings, string, cause) in [
        ("v1", "ssl_ecdh_curve = 'secp521r1'", "sslmode=prefer", "not supported"),
        ("sha224", "", "sslrootcert=root.crt", "unknown kind"),
        ("v1", "", "sslrootcert=root.crt sslcrl=empty.crl", "no revocation list"),
    ] {
        site.serve(certificate, settings).await;
        assert!(site.psql(string, "").unwrap().starts_with("tls"), "{string}");
        site.assert_own(&format!("no: {cause} | {string}"));
    }
    site.assert_as_psql(
        "no: `sslmode` that is not | postgres://127.0.0.1?sslmode= | PGSSLMODE=require",
    );

    // This role is refused only after it has signed in, so its password is not sent again.
    site.server.query(&site.expand("CREATE ROLE locked PASSWORD '$PASSWORD'")).await;
    let error = site.tool("user=locked", "").unwrap_err();
    assert!(error.contains("not permitted to log in") && !error.contains("without TLS"), "{error}");
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn the_host_is_looked_for_among_the_names_and_then_in_the_subject() {
    let site = Site::with_certificates();
    for (certificate, accepted, refused) in [
        (
            "names",
            "db.test a.wild.test 127.0.0.1",
            "subject.test wild.test a.b.wild.test 127.0.0.2",
        ),
        ("address", "db.test 127.0.0.1", "a.db.test"),
        ("wild-subject", "A.wild.test", "wild.test 127.0.0.1"),
    ] {
        site.serve(certificate, "").await;
        for (verdict, hosts) in [("tls", accepted), ("no: not valid for the name", refused)] {
            for host in hosts.split(' ') {
                site.assert_as_psql(&format!(
                    "{verdict} | sslmode=verify-full sslrootcert=root.crt hostaddr=127.0.0.1 host={host}"
                ));
            }
        }
    }
    site.assert_as_psql("no: needs a `host` | sslmode=verify-full sslrootcert=root.crt hostaddr=127.0.0.1 | -PGHOST");
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn the_client_falls_back_and_shows_its_certificate_as_the_rules_require() {
    let site = Site::with_certificates();
    site.server.query("CREATE USER clear; CREATE USER secure; CREATE USER certified").await;
    let rules = "local all all trust\nhostnossl all clear 127.0.0.1/32 trust\n\
        hostssl all secure 127.0.0.1/32 trust\nhostssl all certified 127.0.0.1/32 cert";
    site.write("data/pg_hba.conf", 0o600, rules);

    for version in ["TLSv1.2", "TLSv1.3"] {
        site.serve(
            "v1",
            &format!("ssl_ca_file = '../root.crt'\nssl_max_protocol_version = '{version}'"),
        )
        .await;
        site.assert_as_psql(
            "tls certified | user=certified sslcert=client.crt sslkey=client.key
            tls certified | user=certified | HOME=$FOLDER/certified
            tls certified | user=certified | PGSSLCERT=client-rsa.crt PGSSLKEY=rsa.key
            no: UnknownCA | user=certified sslmode=require sslcert=client-stranger.crt sslkey=client.key",
        );
    }
    site.assert_as_psql(
        "plain clear | user=clear
        no: pg_hba.conf | user=clear sslmode=require
        no: pg_hba.conf | postgres://clear@127.0.0.1?ssl=true
        tls secure | user=secure sslmode=allow
        no: pg_hba.conf | user=secure sslmode=disable
        no: without TLS: no pg_hba.conf | user=nobody
        plain secure | user=secure host=$FOLDER sslmode=verify-ca
        tls secure | user=secure sslcert=none.crt
        tls certified | user=certified sslcert=client-middle.crt sslkey=client.key
        tls certified | user=certified sslcert=client.crt sslkey=client.der
        no: valid client certificate | user=certified
        no: chmod 600 | user=certified sslcert=client.crt sslkey=open.key
        no: is not the key of | user=certified sslcert=client.crt sslkey=other.key
        no: postgresql.key | user=certified sslcert=client.crt",
    );
    site.assert_own(
        "plain clear | user=clear
        tls secure | user=secure sslmode=allow
        tls certified | user=certified | HOME=$FOLDER/certified
        no: valid client certificate | user=certified sslcertmode=disable | HOME=$FOLDER/certified
        no: openssl pkey | user=clear sslcert=client.crt sslkey=encrypted.key sslpassword=$PASSWORD",
    );
}
