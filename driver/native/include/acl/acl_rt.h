// Headers that host and device share include this one for its integer types. The host API is not declared.
#pragma once

#include <stddef.h>
#include <stdint.h>
