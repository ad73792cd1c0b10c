//! The ways in which real providers differ.

/// One behaviour of a provider, or of the server that it guards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    // The server's challenge and metadata.
    /// Answers 405 to a GET, and publishes its metadata only where its challenge points.
    ChallengesOnlyPost,
    /// Its challenge doesn't say where the metadata is.
    BareChallenge,
    /// The first well-known place for its metadata redirects to a web page elsewhere.
    RedirectsMetadataAway,
    /// Publishes no metadata of its own.
    NoResourceMetadata,
    /// Calls itself by this path after its origin, and wants just that as `resource`.
    ResourcePath(&'static str),
    /// Names its provider with this after the origin.
    NamedIssuerPath(&'static str),

    // The provider's metadata.
    /// Is published only at this path.
    MetadataAt(&'static str),
    /// Its `issuer` has this after the origin.
    StatedIssuerPath(&'static str),
    /// Has the sign-in page on `localhost`, and the issuer on `127.0.0.1`.
    PageOnAnotherOrigin,
    /// Names a token endpoint at this origin.
    TokenOrigin(&'static str),
    UnlistedPkce,
    PlainPkceOnly,
    NoRevocation,
    NoRegistration,
    /// Says that it sends `iss`.
    PromisesIss,

    // Registration.
    RegistrationForbidden,
    /// Takes a redirect to loopback only from an `application_type` of `native`.
    LoopbackOnlyForNative,
    /// Answers with a redirect URI of its own.
    RegistersOtherRedirect,
    /// Gives the client a secret, and names this method for it.
    RegistersWithSecret(&'static str),

    // The sign-in page.
    SendsIss,
    SendsAnothersIss,
    RefusesResource,

    // The token endpoint.
    WantsSecretInBody,
    WantsSecretInHeader,
    /// Gives a refresh token only if the page had this parameter, with this among its words.
    RefreshOnlyWith(&'static str, &'static str),
    RefreshWantsScope,
    /// Sends no new refresh token with a refresh.
    KeepsRefreshToken,
    LifetimeAsText,
    NoLifetime,
    FormEncodedAnswers,
    /// Puts the tokens under `authed_user`.
    NestedTokens,
    ErrorsWith200,
    /// Its error for a refresh token that is no longer valid.
    DeadTokenError(&'static str),
    /// Refuses every code, and repeats the whole request in its error.
    EchoesRequestInError,
}
