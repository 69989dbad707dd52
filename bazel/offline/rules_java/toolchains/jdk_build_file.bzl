"""No JDK is declared, so its build file is empty."""

JDK_BUILD_TEMPLATE = ""
