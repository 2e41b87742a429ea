// A stand-in for a file that a library needs, such as libcublasLt. Its one function, NAME, tells its RELEASE.
extern "C" int NAME() { return RELEASE; }
